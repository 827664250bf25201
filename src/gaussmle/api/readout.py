"""The implementation of `contrast`: each group's fit against that of the control in its segment."""

import math
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
lazy from scipy.stats import false_discovery_control

from gaussmle.adapters import polars_series
from gaussmle.adapters.base import NativeTable
from gaussmle.adapters.dispatch import get_adapter
from gaussmle.adapters.polars_join import import_fits, join_by_value
from gaussmle.adapters.selection import ColumnName, Selection, validate_key_names
from gaussmle.api.arguments import validate_level
from gaussmle.api.operations import merge
from gaussmle.core.catalog import get_overloads
from gaussmle.core.double_double import DoubleDouble
from gaussmle.core.schema import FIT_FIELDS, Fit
from gaussmle.errors import format_value
from gaussmle.kernels.arrow import from_numpy, take_rows
from gaussmle.kernels.evaluate import evaluate_function
from gaussmle.kernels.parallel import ThreadPool
lazy from gaussmle.adapters import pandas as pandas_adapter

(_CONTRAST,) = get_overloads("contrast")
# The columns of a readout, after its keys.
READOUT_FIELDS = ("n", "mean", "control_n", "control_mean", *_CONTRAST.fields, "qvalue")
_CONTROL_PREFIX = "control_"
_ROW_INDEX = "row_index"
_MAX_LISTED_GROUPS = 20
_NAN = object()


def contrast(fits: object, group: object, control: object, by: object, level: float) -> NativeTable:
    level = validate_level(level)
    if group is None or isinstance(group, list | pl.Expr):
        raise TypeError(f"group must be the name of one column, got {format_value(group)}")
    segment_keys = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if group in [key for key in segment_keys if not isinstance(key, pl.Expr)]:
        raise ValueError(f"column {group!r} is both group and one of by; leave it out of by")
    merged = merge(fits, [*segment_keys, group], threads=None, progress=False)
    build_readout = partial(_build_readout, group, control, level)
    if isinstance(merged, pl.LazyFrame):
        schema = build_readout(pl.DataFrame(schema=merged.collect_schema()), requires_control=False).schema
        return merged.map_batches(build_readout, schema=schema)
    return build_readout(merged)


def _build_readout(
    group: ColumnName, control: object, level: float, merged: NativeTable, *, requires_control: bool = True
) -> NativeTable:
    adapter = get_adapter(merged)
    keys = [adapter.get_column(name) for name in adapter.column_names[: -len(FIT_FIELDS)]]
    validate_key_names(keys, READOUT_FIELDS)
    key_names = [str(index) for index in range(len(keys))]
    group_name = key_names[adapter.column_names.index(group)]
    segment_names = [name for name in key_names if name != group_name]
    fits = import_fits(merged, [*key_names, *FIT_FIELDS]).lazy().with_row_index(_ROW_INDEX).collect()

    groups = fits[group_name]
    control_row = _find_control_row(merged, group, groups, control) if requires_control else 0
    is_control = groups.eq_missing(groups[control_row : control_row + 1])
    controls = fits.filter(is_control).select(
        *segment_names, pl.col(Fit._fields).name.prefix(_CONTROL_PREFIX)
    )
    others = fits.filter(~is_control).lazy().sort(key_names, nulls_last=True)
    pairs = join_by_value(others, controls.lazy(), segment_names, segment_names).collect()
    results = _compare_pairs(pairs, level)
    row_indices = pairs[_ROW_INDEX].to_numpy()

    def attach_keys(batches: Iterable[pa.Table], _row_count: int | None) -> pa.Table:
        (key_table,) = batches
        key_columns = [take_rows(column, row_indices) for column in key_table.columns]
        return pa.Table.from_arrays([*key_columns, *results], [*key_table.column_names, *READOUT_FIELDS])

    # The adapter gives the keys their own types.
    return adapter.reduce(Selection(keys, []), attach_keys)


def _find_control_row(merged: NativeTable, group: ColumnName, groups: pl.Series, control: object) -> int:
    """Compare the table's own Python values, so that a `control` of another type is no match, not a cast."""
    first_rows = (
        groups.to_frame("group").with_row_index().unique("group").sort("group", nulls_last=True)["index"]
    )
    if isinstance(merged, pl.DataFrame | pa.Table):
        values = groups.gather(first_rows).to_list()
    else:
        values = pandas_adapter.to_python_values(merged[group].iloc[first_rows.to_numpy()])
        (control,) = pandas_adapter.to_python_values([control])
    expected = _normalize_value(control)
    for row_index, value in zip(first_rows, values, strict=True):
        if _normalize_value(value) == expected:
            return row_index
    listed = ", ".join(map(repr, values[:_MAX_LISTED_GROUPS])) or "no rows"
    ellipsis = ", ..." if len(values) > _MAX_LISTED_GROUPS else ""
    raise ValueError(
        f"control {control!r:.80} does not occur in column {group!r}, which has {listed}{ellipsis}"
    )


def _normalize_value(value: object) -> object:
    """As in `score`, a date equals its midnight, and NaN equals NaN."""
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if type(value) is date:
        return datetime.combine(value, time())
    return _NAN if isinstance(value, float) and math.isnan(value) else value


def _compare_pairs(pairs: pl.DataFrame, level: float) -> Sequence[pa.Array | pa.ChunkedArray]:
    """Return the columns of READOUT_FIELDS."""
    fit = {name: polars_series.export_numbers(pairs[name]) for name in Fit._fields}
    control = {name: polars_series.export_numbers(pairs[_CONTROL_PREFIX + name]) for name in Fit._fields}
    pool = ThreadPool(None)
    results = evaluate_function(_CONTRAST, [fit, control, DoubleDouble.from_number(level)], len(pairs), pool)
    qvalues = _compute_qvalues(results.field("pvalue"))
    return [fit["n"], fit["mean"], control["n"], control["mean"], *results.flatten(), qvalues]


def _compute_qvalues(pvalues: pa.Array) -> pa.Array:
    """Apply the Benjamini-Hochberg procedure to the p-values that are neither null nor NaN."""
    values = pvalues.to_numpy(zero_copy_only=False, writable=True)
    is_missing = np.isnan(values)
    values[~is_missing] = false_discovery_control(values[~is_missing])
    return from_numpy(values, is_missing)
