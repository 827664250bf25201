"""Which Arrow types are numeric. Every table and expression is checked here. This does not load numba."""

import pyarrow as pa

from gaussmle.errors import NUMERIC_CAST_HINT, format_non_numeric_message

# Arrow has no 128-bit integers. DuckDB exports them losslessly as these types.
INT128 = pa.opaque(pa.binary(16), "hugeint", "DuckDB")
UINT128 = pa.opaque(pa.binary(16), "uhugeint", "DuckDB")

_NUMERIC_TYPE_TESTS = (
    pa.types.is_floating,
    pa.types.is_integer,
    pa.types.is_decimal,
    pa.types.is_boolean,
    pa.types.is_null,
)
_ARROW_DURATION_HINT = (
    "divide it by a unit, as in pyarrow.compute.divide(x, pyarrow.scalar(timedelta(seconds=1)))"
)


def get_value_type(dtype: pa.DataType) -> pa.DataType:
    """Return the type without its dictionary or run-end encoding."""
    is_encoded = pa.types.is_dictionary(dtype) or pa.types.is_run_end_encoded(dtype)
    return get_value_type(dtype.value_type) if is_encoded else dtype


def is_numeric(dtype: pa.DataType) -> bool:
    """A boolean counts as 0 or 1."""
    value_type = get_value_type(dtype)
    return any(test(value_type) for test in _NUMERIC_TYPE_TESTS) or value_type in (
        INT128,
        UINT128,
        pa.bool8(),
    )


def require_numeric(
    column_name: object,
    dtype: pa.DataType,
    engine_type: object = None,
    duration_hint: str = _ARROW_DURATION_HINT,
) -> None:
    """Raise a TypeError unless `dtype` is numeric.

    For the message, `engine_type` is the type as the user's engine names it, and `duration_hint` says how
    that engine converts a duration to a number.
    """
    if is_numeric(dtype):
        return
    value_type = get_value_type(dtype)
    is_duration = pa.types.is_duration(value_type) or pa.types.is_interval(value_type)
    hint = duration_hint if is_duration else NUMERIC_CAST_HINT
    raise TypeError(format_non_numeric_message(f"column {column_name!r}", engine_type or dtype, hint))
