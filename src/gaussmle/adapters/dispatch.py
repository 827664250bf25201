"""Chooses the adapter for a table, without importing a library that the caller does not use."""

import sys
from collections.abc import Sequence
from os import PathLike

import numpy as np
import polars as pl
import pyarrow as pa

from gaussmle.adapters.arrow import ArrowAdapter
from gaussmle.adapters.base import NativeTable, TableAdapter
from gaussmle.adapters.polars import PolarsAdapter
from gaussmle.errors import format_value
lazy from gaussmle.adapters.duckdb import RelationAdapter
lazy from gaussmle.adapters.pandas import PandasAdapter


def get_adapter(data: NativeTable) -> TableAdapter:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return PolarsAdapter(data)
    if isinstance(data, pa.Table | pa.RecordBatchReader):
        return ArrowAdapter(data)
    if isinstance(data, pa.RecordBatch):
        return ArrowAdapter(pa.Table.from_batches([data]))
    if is_instance(data, "pandas", "DataFrame"):
        return PandasAdapter(data)
    if is_instance(data, "duckdb", "DuckDBPyRelation"):
        return RelationAdapter(data)
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        return ArrowAdapter(data)
    if hasattr(data, "__arrow_c_stream__") and not is_array_like(data):
        return ArrowAdapter(pa.RecordBatchReader.from_stream(data))
    if isinstance(data, str | PathLike):
        raise TypeError(
            f'expected a table, got {format_value(str(data))}; the table comes first, as in fit(table, "x"), '
            "and a file must be opened first, as with polars.scan_parquet"
        )
    if isinstance(data, float | pl.Expr):
        raise TypeError(format_argument_order_message(data))
    raise TypeError(
        f"cannot read {format_value(data)}; pass a pyarrow, Polars, pandas or DuckDB table, "
        "or any object with __arrow_c_stream__; fit also takes a list, array or Series of values"
    )


def format_argument_order_message(argument: object) -> str:
    return f'the table comes first, as in fit(table, "x"), but the first argument is {format_value(argument)}'


def is_array_like(data: object) -> bool:
    if isinstance(data, pl.DataFrame | pa.Table | str | bytes):
        return False
    is_array = isinstance(data, Sequence | np.ndarray | pl.Series | pa.Array | pa.ChunkedArray)
    return is_array or is_pandas_array(data)


def is_pandas_array(data: object) -> bool:
    return (
        is_instance(data, "pandas", "Series")
        or is_instance(data, "pandas", "Index")
        or is_instance(data, "pandas.api.extensions", "ExtensionArray")
    )


def is_instance(data: object, module_name: str, class_name: str) -> bool:
    """Test the class of `data` only if its module is loaded, since otherwise it has no instances."""
    # The class is missing while another thread is importing the module.
    return isinstance(data, getattr(sys.modules.get(module_name), class_name, ()))
