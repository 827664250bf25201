"""Error codes and their messages.

Compiled code cannot raise. It returns a non-negative result or a negative `ErrorCode`, which the interface
turns into its engine's kind of error.
"""

from enum import IntEnum, unique

_MAX_VALUE_LENGTH = 80


@unique
class ErrorCode(IntEnum):
    OK = 0

    # Invalid input.
    INVALID_WEIGHT = -1
    INVALID_FIT = -2
    INSUFFICIENT_PRECISION = -3
    TOO_MANY_DIGITS = -4
    REVERSED_BOUNDS = -5
    INVALID_LEVEL = -6
    INVALID_PROBABILITY = -7
    NEGATIVE_VARIANCE = -8
    INVALID_DDOF = -9
    INVALID_ROW_COUNT = -10
    NON_CONSTANT_OPTION = -11
    OUT_OF_MEMORY = -12

    # The group-by handles these itself, with a wider key range or new hash seeds.
    KEY_OUT_OF_RANGE = -13
    HASH_COLLISION = -14

    # Only the native DuckDB functions report these, since they learn their arguments' types at run time.
    INVALID_TYPE = -15
    INVALID_CHOICE = -16
    COMPILATION_FAILED = -17

    @property
    def message(self) -> str:
        """The violated requirement, in a form that ", got <value>" can follow."""
        return _MESSAGES[self]


_MESSAGES = {
    ErrorCode.OK: "no error",
    ErrorCode.INVALID_WEIGHT: "weights must be finite and non-negative",
    ErrorCode.INVALID_FIT: "not a valid fit: n must be finite, and n and variance must be non-negative",
    ErrorCode.INSUFFICIENT_PRECISION: (
        "a group's values agree in so many digits that mean and mean_correction cannot represent their "
        "mean within the accuracy bound; subtract a constant from the values"
    ),
    ErrorCode.TOO_MANY_DIGITS: "a value has more than 47 significant digits; round it, or cast it to a float",
    ErrorCode.REVERSED_BOUNDS: "low must not exceed high",
    ErrorCode.INVALID_LEVEL: "level must be between 0 and 1, exclusive",
    ErrorCode.INVALID_PROBABILITY: "p must be a probability from 0 to 1",
    ErrorCode.NEGATIVE_VARIANCE: "the variance argument must be non-negative",
    ErrorCode.INVALID_DDOF: "ddof must be from 0 to 2**53",
    ErrorCode.INVALID_ROW_COUNT: "n must be finite and non-negative",
    ErrorCode.NON_CONSTANT_OPTION: "an option must be the same for every row of a group; pass a constant",
    ErrorCode.OUT_OF_MEMORY: "out of memory; use smaller groups or window frames",
    ErrorCode.KEY_OUT_OF_RANGE: "a key is outside the range of the perfect hash",
    ErrorCode.HASH_COLLISION: "two distinct keys have the same hash",
    ErrorCode.INVALID_TYPE: "an argument has an unsupported type",
    ErrorCode.INVALID_CHOICE: "an option must be one of its choices",
    ErrorCode.COMPILATION_FAILED: "gaussmle cannot load its code during an interrupt or at shutdown",
}

NUMERIC_CAST_HINT = "cast it to a number first"


def format_value(value: object) -> str:
    """Format an argument for an error message. A container is shown by its type, since it may be large."""
    if value is None or isinstance(value, str | int | float):
        return f"{value!r:.{_MAX_VALUE_LENGTH}}"
    type_name = type(value).__name__
    article = "an" if type_name[0] in "AEIOUaeiou" else "a"
    return f"{article} {type_name}"


def format_non_numeric_message(subject: str, type_name: object, hint: str = NUMERIC_CAST_HINT) -> str:
    """Format the error for a value that is not a number. `subject` names it, as in "column 'x'"."""
    return f"{subject} has type {type_name}, but must be an integer, float, decimal or boolean; {hint}"
