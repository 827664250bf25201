"""Arrow has only the machine's byte order, whereas numpy and pandas can hold either, as read from FITS."""

from typing import Any

import numpy as np


def to_native_byte_order(array: Any) -> Any:
    """Convert a numpy array, Series or Index if necessary. Any other object passes through."""
    dtype = getattr(array, "dtype", None)
    return (
        array.astype(dtype.newbyteorder("=")) if isinstance(dtype, np.dtype) and not dtype.isnative else array
    )
