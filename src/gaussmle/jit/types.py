"""Static types for the values that compiled code handles. An absent array is an empty one."""

from typing import Any, NewType

import numpy as np
from numpy.typing import NDArray

# A memory address, which compiled code holds as an int64.
Address = NewType("Address", int)
NULL_ADDRESS = Address(0)

type Float64Array = NDArray[np.float64]
type Int64Array = NDArray[np.int64]
type Int32Array = NDArray[np.int32]
type ByteArray = NDArray[np.uint8]
type BoolArray = NDArray[np.bool_]
# A byte per row: 0 for a null, and otherwise 1. An empty mask means that no row is null.
type ValidityMask = NDArray[np.uint8]
# A bit mask per result, which says which of its fields are null. See `emitter.NULL_RESULT`.
type NullMaskArray = NDArray[np.uint16]
# An array with a structured dtype, and one of its items. numba gives an item its fields as attributes, which
# a static type cannot express.
type RecordArray = NDArray[Any]
type Record = Any
# An array of any dtype, for functions that are generic in it.
type Array = NDArray[Any]
