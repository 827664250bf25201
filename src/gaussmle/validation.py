"""Checks of the scalar arguments of public functions. Each returns the checked value."""

from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import SupportsFloat, TypeGuard

from gaussmle.errors import format_value


def is_number(value: object) -> TypeGuard[SupportsFloat]:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def validate_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {format_value(value)}")
    return value


def validate_choice(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {format_value(value)}")
    return value


def validate_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {format_value(value)}")
    integer = int(value)
    if integer < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {integer}")
    if maximum is not None and integer > maximum:
        raise ValueError(f"{name} must be at most {maximum}, got {integer}")
    return integer
