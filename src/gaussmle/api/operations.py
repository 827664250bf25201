"""The implementations of `fit`, `merge`, `describe` and `compare`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.adapters.array_like import ArraySource
from gaussmle.adapters.base import NativeTable, Reducible
from gaussmle.adapters.dispatch import format_argument_order_message, get_adapter, is_array_like
from gaussmle.adapters.selection import Column, Selection
from gaussmle.api.arguments import (
    FitColumns,
    find_fit_fields,
    resolve_fit_columns,
    resolve_optional_column,
    resolve_value_column,
    validate_added_names,
    validate_level,
    validate_threads,
)
from gaussmle.api.merging import Merger
from gaussmle.api.reducers import FitReducer, ValueReader
from gaussmle.core.catalog import AGGREGATES, get_overloads
from gaussmle.core.double_double import DoubleDouble
from gaussmle.core.model_comparison import compute_corrected_bic
from gaussmle.core.schema import FIT_FIELDS
from gaussmle.errors import format_value
from gaussmle.kernels.evaluate import evaluate_aggregate, evaluate_function
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.kernels.streaming import PartialAggregate, aggregate_tables

(_STD,) = get_overloads("std")
(_CONFINT,) = get_overloads("confint")
# The columns that `describe` adds.
DESCRIBE_FIELDS = ("std", *_CONFINT.fields)
_EMPTY_GROUPING_LABEL = "(none)"


class FitRequest(NamedTuple):
    """The data and the columns that the arguments of `fit` resolve to."""

    source: Reducible
    columns: FitColumns


def resolve_fit_request(data: object, value: object, by: object, weights: object) -> FitRequest:
    if not is_array_like(data):
        adapter = get_adapter(data)
        return FitRequest(adapter, resolve_fit_columns(adapter, value, by, weights))
    if value is not None:
        raise TypeError(
            f"{format_argument_order_message(data)}; "
            "to fit it as values, pass its keys as by= and its weights as weights="
        )
    source = ArraySource(data, by, weights)
    return FitRequest(source, FitColumns(source.keys, [source.values], source.weights))


def fit(
    data: object, value: object, by: object, weights: object, threads: int | None, progress: bool
) -> NativeTable:
    source, columns = resolve_fit_request(data, value, by, weights)
    reader = ValueReader.from_columns(columns)
    reducer = FitReducer(len(columns.keys), reader, columns.labels, validate_threads(threads), progress)
    return source.reduce(columns.selection, reducer)


def merge(fits: object, by: object, threads: int | None, progress: bool) -> NativeTable:
    merger = Merger(validate_threads(threads), progress)
    return merger.merge_list(fits, by) if isinstance(fits, list | tuple) else merger.merge_table(fits, by)


def describe(fits: object, level: float) -> NativeTable:
    adapter = get_adapter(fits)
    level = validate_level(level)
    validate_added_names("describe", adapter, DESCRIBE_FIELDS)
    selection = Selection([], find_fit_fields(adapter))
    return adapter.append_columns(selection, partial(_compute_describe_fields, level))


def _compute_describe_fields(level: float, table: pa.Table) -> pa.Table:
    fields = dict(zip(table.column_names, table.columns, strict=True))
    ddof = DoubleDouble.from_number(1)
    pool = ThreadPool(None)
    std = evaluate_function(_STD, [fields, ddof], len(table), pool)
    intervals = evaluate_function(_CONFINT, [fields, DoubleDouble.from_number(level)], len(table), pool)
    return pa.Table.from_arrays([std, *intervals.flatten()], DESCRIBE_FIELDS)


def compare(
    data: object, value: object, groupings: Sequence[object], weights: object, threads: int | None
) -> NativeTable:
    adapter = get_adapter(data)
    if not isinstance(groupings, list | tuple) or not groupings:
        raise ValueError(
            "groupings must be a list of one or more items, each None, a column name or a list of names, "
            f"got {format_value(groupings)}"
        )
    value_column = resolve_value_column(adapter, value)
    grouping_keys = [adapter.resolve("groupings", grouping) for grouping in groupings]
    keys = list(dict.fromkeys(key for grouping in grouping_keys for key in grouping))
    columns = FitColumns(keys, [value_column], resolve_optional_column(adapter, "weights", weights))
    reducer = _ComparisonReducer(columns, grouping_keys, validate_threads(threads))
    return adapter.reduce(columns.selection, reducer, returns_keys=False)


@dataclass(frozen=True)
class _ComparisonReducer:
    """A `BatchReducer` that summarizes the model of each grouping."""

    columns: FitColumns  # its keys are those of all groupings
    groupings: list[list[Column]]
    threads: int | None

    def __call__(self, batches: Iterable[pa.Table], _row_count: int | None) -> pa.Table:
        key_indices = [list(map(self.columns.keys.index, grouping)) for grouping in self.groupings]
        models: list[pa.Table] = []
        pool = ThreadPool(self.threads)
        aggregates = aggregate_tables(batches, key_indices, ValueReader.from_columns(self.columns), pool)
        for grouping, aggregate in zip(self.groupings, aggregates, strict=True):
            models += _summarize_grouping(grouping, aggregate, pool)
        return pa.concat_tables(models).sort_by("bic_corrected")


def _summarize_grouping(
    keys: Sequence[Column], aggregate: PartialAggregate, pool: ThreadPool
) -> Iterator[pa.Table]:
    """Yield the row of the model with a variance per group, and that of the model with a pooled one."""
    label = ", ".join(str(key.name) for key in keys) if keys else _EMPTY_GROUPING_LABEL
    (fits,) = aggregate.to_fits(pool)
    fit_fields = dict(zip(FIT_FIELDS, fits.flatten(), strict=True))
    offsets = np.array([0, aggregate.group_count])
    for pooled in (False, True):
        summary = evaluate_aggregate(AGGREGATES["summary"], [fit_fields, pooled], offsets, pool)
        summary_fields = dict(zip(summary.type.names, summary.flatten(), strict=True))
        totals = summary[0].as_py()
        corrected_bic = None
        if totals["bic"] is not None:
            corrected_bic = compute_corrected_bic(totals["loglik"], totals["parameters"], totals["n"])
        summary_fields["bic_corrected"] = pa.array([corrected_bic], pa.float64())
        yield pa.table({"grouping": [label], "pooled": [pooled]} | summary_fields)
