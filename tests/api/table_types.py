"""Every type of table that the table functions accept."""

from collections.abc import Callable
from typing import NamedTuple

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from tests.support.builders import build_uneven_stream


class TableType(NamedTuple):
    from_arrow: Callable
    result_type: type


class StreamExporter:
    """An object that has nothing but the Arrow C stream interface."""

    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


def to_record_batch(table):
    return pa.record_batch([column.combine_chunks() for column in table.columns], table.schema)


TABLE_TYPES = {
    "table": TableType(lambda table: table, pa.Table),
    "batch": TableType(to_record_batch, pa.Table),
    "reader": TableType(build_uneven_stream, pa.Table),
    "dataset": TableType(ds.dataset, pa.Table),
    "exporter": TableType(StreamExporter, pa.Table),
    "relation": TableType(lambda table: duckdb.connect().from_arrow(table), pa.Table),
    "polars": TableType(pl.DataFrame, pl.DataFrame),
    "lazy": TableType(lambda table: pl.DataFrame(table).lazy(), pl.LazyFrame),
    "pandas": TableType(lambda table: table.to_pandas(), pd.DataFrame),
}

every_table_type = pytest.mark.parametrize("table_type", TABLE_TYPES.values(), ids=TABLE_TYPES)


def to_arrow(result):
    return pa.table(result.collect() if isinstance(result, pl.LazyFrame) else result)


def get_single_row(result):
    (row,) = to_arrow(result).to_pylist()
    return row
