"""Error-free addition, and double-double numbers: a rounded value with its rounding error."""

import math
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Rational
from typing import NamedTuple, SupportsFloat

from gaussmle.core.ir import Node

# A double-double in compiled code, where a plain tuple compiles faster: (high, low).
type FloatPair = tuple[float, float]


class DoubleDouble[T: (float, Node)](NamedTuple):
    """The number `high + low`, where `high` is its nearest float."""

    high: T
    low: T

    @staticmethod
    def from_number(number: SupportsFloat) -> DoubleDouble[float]:
        """Convert a Python or numpy number."""
        high = float(number)
        if isinstance(number, Integral):
            return DoubleDouble(high, float(int(number) - int(high)))
        if isinstance(number, Decimal | Rational) and math.isfinite(high):
            return DoubleDouble(high, float(Fraction(number) - Fraction(high)))
        return DoubleDouble(high, 0.0)


def two_sum[T: (float, Node)](a: T, b: T) -> tuple[T, T]:
    """Return `a + b` and its exact rounding error (Knuth's TwoSum)."""
    total = a + b
    b_virtual = total - a
    return total, (a - (total - b_virtual)) + (b - b_virtual)


def fast_two_sum(a: float, b: float) -> tuple[float, float]:
    """Return `a + b` and its rounding error (Dekker's Fast2Sum). The error is exact if `abs(a) >= abs(b)`."""
    total = a + b
    return total, b - (total - a)


def dd_add(a: FloatPair, b: float) -> FloatPair:
    """Return `a + b`, normalized, so that two results compare as their values do."""
    high, low = a
    total, error = two_sum(high, b)
    if not math.isfinite(total):
        return total, 0.0
    return fast_two_sum(total, low + error)


def dd_subtract(a: FloatPair, b: FloatPair) -> float:
    """Return `a - b`, rounded to one float."""
    a_high, a_low = a
    b_high, b_low = b
    return (a_high - b_high) + (a_low - b_low)
