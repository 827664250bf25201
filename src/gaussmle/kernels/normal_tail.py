"""The far upper tail of the standard normal distribution."""

import math

from gaussmle.jit.decorators import jit_function

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
ROOT_HALF = math.sqrt(0.5)
CONTINUED_FRACTION_THRESHOLD = 5.0


@jit_function
def compute_log_sf(z: float) -> tuple[float, float]:
    """Return `log P(Z > z)` and the mean excess `E[Z - z | Z > z]`, by Laplace's continued fraction.

    Requires `z >= CONTINUED_FRACTION_THRESHOLD`.
    """
    mean_excess = 0.0
    for depth in range(4 + int(120 / z), 0, -1):
        mean_excess = depth / (z + mean_excess)
    return -0.5 * z * z - LOG_ROOT_TWO_PI - math.log(z + mean_excess), mean_excess
