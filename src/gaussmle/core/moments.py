"""The running state of a fit, in plain float arithmetic that the kernels compile unchanged.

Rows are summed in blocks with the shifted-data algorithm. Blocks are merged with the pairwise update of
Chan, Golub and LeVeque, in compensated arithmetic.
"""

from typing import NamedTuple

from gaussmle.core.double_double import fast_two_sum

# With u = 2**-53, the error of a block of k rows is at most 1.5 * k * u times its sum of squares about the
# shift. That sum is at most k times the group's m2 if the shift is one of the rows, and 1 + k / m times if it
# is the mean of m earlier rows. These sizes keep both cases below the documented bound of 1e-12.
FIRST_BLOCK_SIZE = 64
MAX_BLOCK_SIZE = 512
# A weighted block has at most FIRST_BLOCK_SIZE rows, and this many times the weight that set its shift.
MAX_BLOCK_WEIGHT_RATIO = 16

# Replaces a sum of squares that underflowed. It is below `schema.MIN_VARIANCE`, so the fit becomes NaN.
UNDERFLOW_SENTINEL = 1e-305


class Moments(NamedTuple):
    """Total weight, mean and sum of squared deviations (m2), each as the unrounded sum of its parts.

    The mean has three parts, which represent any 128-bit integer exactly. All zeros is the empty state. A
    row, a block, a stored fit and another thread's result are all Moments, and are added by `merge_moments`.
    """

    n: float
    mean: float
    m2: float
    n_low: float
    mean_low: float
    m2_low: float
    mean_residual: float


EMPTY_MOMENTS = Moments(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


def clamp_underflow(square: float, deviation: float) -> float:
    """Keep `square` positive if `deviation` is non-zero, so that an underflow differs from constant data."""
    lower_bound = abs(deviation) if abs(deviation) < UNDERFLOW_SENTINEL else UNDERFLOW_SENTINEL
    return lower_bound if lower_bound > square else square


def merge_ordered(larger: Moments, smaller: Moments) -> Moments:
    """Merge two states with Chan's update. Requires `larger.n >= smaller.n` and `larger.n > 0`."""
    n, n_low = fast_two_sum(larger.n, smaller.n + (larger.n_low + smaller.n_low))
    delta = (
        (smaller.mean - larger.mean)
        + (smaller.mean_low - larger.mean_low)
        + (smaller.mean_residual - larger.mean_residual)
    )
    mean_increment = delta * (smaller.n / n)
    low_sum, mean_residual = fast_two_sum(larger.mean_low, larger.mean_residual + mean_increment)
    mean, mean_low = fast_two_sum(larger.mean, low_sum)
    # m2 = larger.m2 + smaller.m2 + delta**2 * larger.n * smaller.n / n
    m2_increment = clamp_underflow(delta * mean_increment * larger.n, delta) + smaller.m2
    m2, m2_low = fast_two_sum(larger.m2, m2_increment + (larger.m2_low + smaller.m2_low))
    return Moments(n, mean, m2, n_low, mean_low, m2_low, mean_residual)


def merge_moments(a: Moments, b: Moments) -> Moments:
    """Return the state of the rows of both `a` and `b`. Either may be empty."""
    # Updating the mean with the larger n keeps the increment, and so its rounding error, within the spread.
    if a.n >= b.n:
        return merge_ordered(a, b) if b.n else a
    return merge_ordered(b, a) if a.n else b


def compute_block_moments(n: float, shift: float, deviation_sum: float, square_sum: float) -> Moments:
    """Return the state of a block, from the sums of `x - shift` and of `(x - shift)**2`."""
    shifted_mean = deviation_sum / n
    return Moments(
        n=n,
        mean=shift,
        m2=square_sum - deviation_sum * shifted_mean,
        n_low=0.0,
        mean_low=shifted_mean,
        m2_low=0.0,
        mean_residual=0.0,
    )
