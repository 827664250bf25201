"""The implementation of `score`: a lookup join of rows to their fits, and then the catalog's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl
import pyarrow as pa

from gaussmle.adapters import polars_series
from gaussmle.adapters.base import NativeTable
from gaussmle.adapters.dispatch import get_adapter
from gaussmle.adapters.polars import PolarsAdapter
from gaussmle.adapters.polars_join import import_fits, import_keys, join_by_value
from gaussmle.adapters.selection import Column, ColumnName, Selection
from gaussmle.api.arguments import LABEL_COLUMN, resolve_value_column, validate_added_names
from gaussmle.api.operations import merge
from gaussmle.core.catalog import get_overloads
from gaussmle.core.schema import FIT_FIELDS, Fit
from gaussmle.kernels.evaluate import evaluate_function
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.validation import validate_choice

_SCORE_SPECS = {name: get_overloads(name)[0] for name in ("zscore", "logpdf", "pvalue")}
_TAILS = _SCORE_SPECS["pvalue"].parameters[-1].choices
# The joined fields need names that differ from those of the rows' own columns.
_FIELD_PREFIX = "gaussmle fit: "
_JOINED_FIELDS = [_FIELD_PREFIX + name for name in Fit._fields]


def score(data: object, fits: object, value: object, by: object, tail: str) -> NativeTable:
    adapter = get_adapter(data)
    validate_choice("tail", tail, _TAILS)
    validate_added_names("score", adapter, _SCORE_SPECS)
    keys = adapter.resolve("by", by)
    value_column = resolve_value_column(adapter, value)
    key_names = [key.name for key in keys]
    scorer = _Scorer(key_names, _build_lookup(fits, key_names, value_column.name), tail)
    if isinstance(adapter, PolarsAdapter):
        result = scorer.score_frame(adapter, keys, value_column)
        return result.collect() if isinstance(data, pl.DataFrame) else result
    result = adapter.append_columns(Selection(keys, [value_column]), scorer.score_table)
    if adapter.has_custom_key_equality:
        raise TypeError("only DuckDB can match these keys; join the fits in SQL, and call gauss_pvalue")
    return result


def _get_lookup_names(key_count: int) -> list[str]:
    return [f"gaussmle key {index}" for index in range(key_count)]


def _build_lookup(fits: object, key_names: list[ColumnName], value_name: ColumnName) -> pl.LazyFrame:
    """Return one row per key, with the columns of `_get_lookup_names` and _JOINED_FIELDS."""
    try:
        merged = merge(fits, key_names, threads=None, progress=False)
    except (TypeError, ValueError) as error:
        error.args = (f"fits: {error}",)  # the message could be about `data` too
        raise
    lookup_names = _get_lookup_names(len(key_names))
    # `merge` appends LABEL_COLUMN to the keys, unless it is one of them.
    has_label = len(get_adapter(merged).column_names) > len(key_names) + len(FIT_FIELDS)
    frame = import_fits(merged, [*lookup_names, *([LABEL_COLUMN] if has_label else []), *FIT_FIELDS])
    if has_label:
        select_label = partial(_select_label, str(value_name))
        frame = select_label(frame) if isinstance(frame, pl.DataFrame) else frame.map_batches(select_label)
    return frame.lazy().select(*lookup_names, pl.col(Fit._fields).name.prefix(_FIELD_PREFIX))


def _select_label(label: str, fits: pl.DataFrame) -> pl.DataFrame:
    labels = fits[LABEL_COLUMN].cast(pl.String)
    selected = fits.filter(labels == label)
    if selected.is_empty() and not fits.is_empty():
        found = labels.unique().sort().to_list()
        raise ValueError(f"fits has no rows for value {label!r}; its {LABEL_COLUMN!r} holds {found!r:.200}")
    return selected


@dataclass(frozen=True)
class _Scorer:
    key_names: Sequence[ColumnName]
    lookup: pl.LazyFrame
    tail: str

    def score_frame(self, adapter: PolarsAdapter, keys: Sequence[Column], value: Column) -> pl.LazyFrame:
        """Each score is an expression of its own, so that Polars drops those that a query does not use."""
        rows = adapter.add_computed_columns().lazy()
        value_name = str(value.source_name)
        polars_series.require_numeric(str(value.name), rows.collect_schema()[value_name])
        joined = self._join_fits(rows, [str(key.source_name) for key in keys])
        inputs: list[str | pl.Expr] = [*_JOINED_FIELDS, pl.selectors.by_name(value_name)]
        scores = [
            pl.map_batches(
                inputs, partial(_score_series, name, self.tail), pl.Float64, is_elementwise=True
            ).alias(name)
            for name in _SCORE_SPECS
        ]
        return joined.select(pl.selectors.by_name(list(map(str, adapter.column_names))), *scores)

    def score_table(self, table: pa.Table) -> pa.Table:
        """A `ColumnMapper` for the keys, followed by the value."""
        key_count = len(self.key_names)
        key_names = _get_lookup_names(key_count)
        keys = (
            import_keys(table.select(range(key_count)), key_names)
            if key_count
            else pl.DataFrame(height=len(table))
        )
        fields = self._join_fits(keys.lazy(), key_names).select(_JOINED_FIELDS).collect().get_columns()
        scores = [_evaluate_score(name, self.tail, fields, table.column(key_count)) for name in _SCORE_SPECS]
        return pa.Table.from_arrays(scores, list(_SCORE_SPECS))

    def _join_fits(self, rows: pl.LazyFrame, source_names: Sequence[str]) -> pl.LazyFrame:
        lookup = self.lookup.rename(
            dict(zip(_get_lookup_names(len(source_names)), source_names, strict=True))
        )
        return join_by_value(rows, lookup, source_names, self.key_names)


def _score_series(name: str, tail: str, columns: Sequence[pl.Series]) -> pl.Series:
    *fields, values = columns
    return pl.Series(_evaluate_score(name, tail, fields, polars_series.export_numbers(values)))


def _evaluate_score(name: str, tail: str, fields: Sequence[pl.Series], values: pa.ChunkedArray) -> pa.Array:
    spec = _SCORE_SPECS[name]
    fit = dict(zip(Fit._fields, map(polars_series.export_numbers, fields), strict=True))
    pool = ThreadPool(None)
    return evaluate_function(spec, [fit, values, tail][: len(spec.parameters)], len(values), pool)
