"""The fields of a fit, the rules for valid input, and the program that finalizes moments into a fit."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from gaussmle.core.double_double import two_sum
from gaussmle.core.ir import (
    Check,
    CheckedResult,
    Node,
    Program,
    input_node,
    is_non_finite,
    log,
    sqrt,
    struct,
    where,
)
from gaussmle.errors import ErrorCode

# The stored format: these float64 fields, in this order.
FIT_FIELDS = ("n", "mean", "variance", "loglik", "mean_correction")
# The fields that an input fit must have. An absent or null `mean_correction` is 0.
REQUIRED_FIELDS = ("n", "mean", "variance")

# What a Polars join appends to a column of the right table whose name is in use.
JOIN_SUFFIX = "_right"

# Below these, the sums behind a variance may have underflowed.
MIN_N = 1e-140
MIN_VARIANCE = 1e-290
# The smallest standard deviation for which the accuracy bound is documented.
MIN_SPREAD = 1e-140
# The low part of a double-double is rounded too, which is harmless up to this multiple of the spread.
MAX_LOW_TO_SPREAD_RATIO = 2048
# A mean correction below this multiple of the standard deviation is stored as 0.
_NEGLIGIBLE_CORRECTION_RATIO = 1e-13
# LLVM turns `0 < x < inf` into about twenty bit tests, but keeps a comparison with a finite bound.
_MAX_FLOAT = sys.float_info.max


class Fit(NamedTuple):
    """The fields that formulas read."""

    n: Node
    mean: Node
    variance: Node
    mean_correction: Node


def find_flat_fields(column_names: Sequence[object]) -> list[str]:
    """Return the `Fit` fields to read from a table that has REQUIRED_FIELDS as columns."""
    renamed = [name + JOIN_SUFFIX for name in REQUIRED_FIELDS if name + JOIN_SUFFIX in column_names]
    if 0 < len(renamed) < len(REQUIRED_FIELDS):
        raise ValueError(
            f"the fit's columns are ambiguous: a join has added {', '.join(map(repr, renamed))}, so n, "
            "mean and variance may come from different tables; rename the other table's columns before the "
            "join, or pack the fit first with gaussmle.gauss().expr"
        )
    # After a join of two fits, a correction that follows the right fit's columns is the right fit's.
    left_names = column_names[: min(map(column_names.index, renamed), default=len(column_names))]
    return [name for name in Fit._fields if name in REQUIRED_FIELDS or name in left_names]


def is_invalid_weight(weight: Any) -> Any:
    """Test a float, a numpy array or a `Node`, and return a condition of the same kind."""
    return (weight < 0) | (weight > _MAX_FLOAT) | (weight != weight)


def is_invalid_fit(n: Any, variance: Any) -> Any:
    """Test floats, numpy arrays or `Node`s, and return a condition of the same kind."""
    return is_invalid_weight(n) | (variance < 0)


def is_non_finite_fit(fit: Fit) -> Node:
    return is_non_finite(fit.mean + fit.mean_correction) | is_non_finite(fit.variance)


def compute_max_loglik(n: Node, log_variance_sum: Node) -> Node:
    """Compute the maximum log-likelihood from the sum, over the rows, of the log of their fitted variance."""
    return -0.5 * (n * (math.log(2 * math.pi) + 1) + log_variance_sum)


def build_fit(n: Node, mean_high: Node, variance: Node, mean_low: Node, unit: Node | float) -> CheckedResult:
    """Build the fit of rows whose mean is `mean_high + mean_low`.

    `unit` is the last decimal place of the rows' type, or 1. No rows give nulls. A NaN or an infinity among
    the rows, or a result outside the supported range, gives NaN.
    """
    mean, correction = two_sum(mean_high, mean_low)
    std = sqrt(variance)
    has_underflow = (variance > 0) & ((variance < MIN_VARIANCE) | (n * variance < MIN_VARIANCE))
    is_out_of_range = is_non_finite(mean) | is_non_finite(n * variance) | (n < MIN_N) | has_underflow

    def guard_field(value: Node) -> Node:
        return where(n > 0, where(is_out_of_range, math.nan, value))

    fit = struct(
        n=n,
        mean=guard_field(mean),
        variance=guard_field(variance),
        loglik=guard_field(where(variance > 0, compute_max_loglik(n, n * log(variance)), math.inf)),
        mean_correction=guard_field(
            where(abs(correction) <= _NEGLIGIBLE_CORRECTION_RATIO * std, 0.0, correction)
        ),
    )
    # The correction has 53 bits of its own, so only values of more than 64 bits can fail this check.
    min_std = abs(correction) / MAX_LOW_TO_SPREAD_RATIO
    is_imprecise = (variance > 0) & (std < min_std) & (unit < min_std) & (min_std < math.inf)
    return CheckedResult(fit, Check(is_imprecise, ErrorCode.INSUFFICIENT_PRECISION))


def _build_finalize_program() -> Program:
    """The inputs are the parameters of `build_fit`."""
    inputs = [input_node(index) for index in range(5)]
    fit, check = build_fit(*inputs)
    return Program("fit", len(inputs), fit, (check,))


FINALIZE_PROGRAM = _build_finalize_program()
