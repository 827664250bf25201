"""Reduces the results of different libraries to arrays that can be compared.

By convention, key columns are named `k`, `k2`, `k3` and so on, and a peer names its outputs as gaussmle does.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

# Peers that use sums of squares lose about half of their digits.
_TOLERANCE = 1e-5
_MAX_COMPARED_VALUES = 100_000
_KEYS = cs.matches(r"^k\d*$")


class Implementation(NamedTuple):
    """A timed call, with an untimed conversion of its result to something that `pl.DataFrame` accepts."""

    call: Callable[[], Any]
    convert: Callable[[Any], Any] = pl.DataFrame
    time_factor: float = 1.0  # for a call that does only a fraction of the job


def as_implementation(call: Implementation | Callable[[], Any]) -> Implementation:
    return call if isinstance(call, Implementation) else Implementation(call)


def extract_values(implementation: Implementation, result: Any, field: str | None) -> NDArray[np.float64]:
    """Return evenly spaced values of `field`, or of the only column, in an order that the keys determine."""
    if field is None:
        return np.empty(0)
    frame = pl.DataFrame(implementation.convert(result))
    frame = frame.unnest(cs.struct())
    values = frame.to_series() if frame.width == 1 else frame[field]
    keys = frame.select((_KEYS & cs.integer()).cast(pl.Int64), (_KEYS - cs.integer()).cast(pl.String))
    if keys.width:
        keys = keys.select(sorted(keys.columns))
        values = pl.select(pl.lit(values).sort_by(keys.hash_rows(), maintain_order=True)).to_series()
    return values.gather_every(len(values) // _MAX_COMPARED_VALUES + 1).cast(pl.Float64).to_numpy()


def assert_agreement(
    ours: NDArray[np.float64], theirs: NDArray[np.float64], peer_name: str, tolerance: float = _TOLERANCE
) -> None:
    """A null and a NaN count as equal."""
    message = f"the result of {peer_name} differs"
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=message, strict=True)
    assert len(ours) == 0 or not np.isnan(ours).all(), "the result has only nulls and NaNs"
