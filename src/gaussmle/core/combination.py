"""The row-wise combination of two fits."""

from gaussmle.core.distribution import compute_deviation
from gaussmle.core.double_double import DoubleDouble
from gaussmle.core.ir import NOT_GIVEN, CheckedResult, Node, maximum, where
from gaussmle.core.moments import UNDERFLOW_SENTINEL
from gaussmle.core.schema import Fit, build_fit


def combine(fit: Fit, other: Fit, n: Node) -> CheckedResult:
    """The fit of the rows of both fits. With n, the other fit counts as n rows. A null fit adds nothing."""
    other_n = where((other.n > 0) & (n != NOT_GIVEN), n, other.n)
    other = other._replace(n=other_n)
    # Chan's update, as in `moments.merge_ordered`, on the stored fields.
    is_fit_larger = fit.n >= other.n
    larger = Fit(*(where(is_fit_larger, a, b) for a, b in zip(fit, other, strict=True)))
    smaller = Fit(*(where(is_fit_larger, b, a) for a, b in zip(fit, other, strict=True)))
    total_n = larger.n + smaller.n
    # The other fields of an empty fit may be NaN.
    delta = where(
        smaller.n > 0, compute_deviation(larger, DoubleDouble(smaller.mean, smaller.mean_correction)), 0.0
    )
    smaller_variance = where(smaller.n > 0, smaller.variance, 0.0)
    smaller_fraction = smaller.n / total_n
    mean_increment = delta * smaller_fraction
    variance = (larger.variance + delta * mean_increment) * (
        larger.n / total_n
    ) + smaller_variance * smaller_fraction
    has_spread = (delta != 0) | (larger.variance > 0) | (smaller_variance > 0)
    return build_fit(
        n=total_n,
        mean_high=larger.mean,
        variance=where(has_spread, maximum(variance, UNDERFLOW_SENTINEL), 0.0),
        mean_low=larger.mean_correction + mean_increment,
        unit=1.0,
    )
