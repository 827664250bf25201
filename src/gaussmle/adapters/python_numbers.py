"""Conversion of Python numbers to an Arrow array that holds them exactly."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Context, Decimal

import numpy as np
import pyarrow as pa

from gaussmle.adapters.selection import ColumnName
from gaussmle.errors import NUMERIC_CAST_HINT, ErrorCode, format_non_numeric_message

type _Number = int | float | Decimal

# Rounds a float that shares a column with decimals. 17 digits already tell any two floats apart.
_FLOAT_CONTEXT = Context(prec=30)
_MAX_DECIMAL128_DIGITS = 38
_MAX_DECIMAL256_DIGITS = 76
_DURATION_HINT = "divide it by a unit, as in x / timedelta(seconds=1)"


def convert_python_numbers(name: ColumnName, items: Sequence[object]) -> pa.Array:
    """Convert column `name`. None, pandas' NA and masked items are nulls, and booleans are 0 and 1."""
    item_types = set(map(type, items)) - {type(None)}
    if item_types <= {float, np.float64}:
        return pa.array(items, pa.float64())
    if item_types == {int}:
        with suppress(OverflowError):
            return pa.array(items, pa.int64())
    numbers = [_to_builtin_number(name, item) for item in items]
    with suppress(OverflowError):
        if all(number is None or number != number or float(number) == number for number in numbers):
            return pa.array([None if number is None else float(number) for number in numbers], pa.float64())
    return _build_decimal_array(name, [None if number is None else _to_decimal(number) for number in numbers])


def _to_builtin_number(name: ColumnName, item: object) -> _Number | None:
    if item is None or item is np.ma.masked or type(item).__name__ == "NAType":
        return None
    is_duration = isinstance(item, timedelta | np.timedelta64)  # the latter is an np.integer
    if isinstance(item, int | np.integer | np.bool_) and not is_duration:
        return int(item)
    if isinstance(item, float | np.float16 | np.float32):
        return float(item)
    if isinstance(item, Decimal):
        return item
    hint = _DURATION_HINT if is_duration else NUMERIC_CAST_HINT
    raise TypeError(format_non_numeric_message(f"a value in column {name!r}", type(item).__name__, hint))


def _to_decimal(number: _Number) -> Decimal:
    has_fraction = isinstance(number, float) and not number.is_integer()
    return _FLOAT_CONTEXT.create_decimal(number) if has_fraction else Decimal(number)


def _build_decimal_array(name: ColumnName, decimals: Sequence[Decimal | None]) -> pa.Array:
    non_null = [decimal for decimal in decimals if decimal is not None]
    if not all(decimal.is_finite() for decimal in non_null):
        raise ValueError(
            f"column {name!r} mixes NaN or infinity with numbers that a float cannot hold; "
            "write None for a missing value, or convert all to floats"
        )
    scale = max(0, *(-int(decimal.as_tuple().exponent) for decimal in non_null))
    precision = scale + max(0, *(decimal.adjusted() + 1 for decimal in non_null))
    if precision > _MAX_DECIMAL256_DIGITS:
        raise ValueError(f"column {name!r}: {ErrorCode.TOO_MANY_DIGITS.message}")
    if precision > _MAX_DECIMAL128_DIGITS:
        return pa.array(decimals, pa.decimal256(_MAX_DECIMAL256_DIGITS, scale))
    return pa.array(decimals, pa.decimal128(_MAX_DECIMAL128_DIGITS, scale))
