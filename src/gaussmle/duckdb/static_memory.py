"""Memory that DuckDB may read until the process ends, even after this package's modules are unloaded."""

import ctypes
from collections.abc import Iterable
from functools import cache

import numpy as np

from gaussmle.jit.types import Address, Array, RecordArray


def keep_alive[T](owner: T) -> T:
    """Leak a reference to `owner`, so that it is never freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return owner


def pin_array(array: Array) -> Address:
    """Keep `array` alive, and return the address of its data."""
    return Address(keep_alive(array).ctypes.data)


def create_record(dtype: np.dtype[np.void], **fields: float) -> RecordArray:
    """Create one record, as a 0-dimensional array. The fields that are not given are 0."""
    record = np.zeros((), dtype)
    for name, value in fields.items():
        record[name] = value
    return record


@cache
def create_c_string(text: str) -> Address:
    return Address(ctypes.addressof(keep_alive(ctypes.create_string_buffer(text.encode()))))


def create_c_string_array(texts: Iterable[str]) -> Address:
    """Create an array of pointers to C strings, which ends with a null pointer."""
    return pin_array(np.array([*map(create_c_string, texts), 0], np.int64))
