"""The reducers that turn batches of selected columns into tables of fits."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from typing import Self

import pyarrow as pa
lazy from tqdm.auto import tqdm

from gaussmle.api.arguments import LABEL_COLUMN, FitColumns
from gaussmle.core.schema import FIT_FIELDS, Fit
from gaussmle.kernels.inputs import InputColumns, create_fit_inputs, create_value_inputs
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.kernels.streaming import InputReader, PartialAggregate, aggregate_tables, split_large_tables


@dataclass(frozen=True)
class ValueReader:
    """An `InputReader` for batches that have the keys, then the values, then optionally the weights."""

    key_count: int
    value_count: int
    is_weighted: bool

    @classmethod
    def from_columns(cls, columns: FitColumns) -> Self:
        return cls(len(columns.keys), len(columns.values), is_weighted=columns.weights is not None)

    def __call__(self, table: pa.Table) -> list[InputColumns]:
        weight_index = self.key_count + self.value_count
        values = table.columns[self.key_count : weight_index]
        if not self.is_weighted:
            return [create_value_inputs(value) for value in values]
        weight_name = table.field(weight_index).name
        return [create_value_inputs(value, table.column(weight_index), weight_name) for value in values]


def read_fit_inputs(table: pa.Table) -> list[InputColumns]:
    """An `InputReader` for batches that have the fields of a fit under their own names."""
    return [create_fit_inputs({name: table[name] for name in Fit._fields if name in table.column_names})]


@dataclass(frozen=True)
class FitReducer:
    """A `BatchReducer` that fits each group. The batches start with their keys."""

    key_count: int
    read_inputs: InputReader
    labels: Sequence[str] | None = None  # see `build_fits_table`
    threads: int | None = None
    show_progress: bool = False

    def __call__(self, batches: Iterable[pa.Table], row_count: int | None) -> pa.Table:
        batches = iter(batches)
        first_batch = next(batches)
        key_names = first_batch.column_names[: self.key_count]
        batches = chain([first_batch], batches)
        pool = ThreadPool(self.threads)
        with ExitStack() as stack:
            if self.show_progress and row_count != 0:
                batches = stack.enter_context(closing(_report_progress(batches, row_count)))
            (aggregate,) = aggregate_tables(batches, [range(self.key_count)], self.read_inputs, pool)
            return build_fits_table(aggregate, key_names, self.labels, pool)


def build_fits_table(
    aggregate: PartialAggregate, key_names: Sequence[str], labels: Sequence[str] | None, pool: ThreadPool
) -> pa.Table:
    """Finalize `aggregate` into keys and flat fits.

    With `labels`, which name the value columns, there is a row per group and value column, and LABEL_COLUMN
    follows the keys. Without them there must be one value column.
    """
    fit_columns = aggregate.to_fits(pool)
    if labels is None:
        (fits,) = fit_columns
        return pa.Table.from_arrays([*aggregate.keys, *fits.flatten()], [*key_names, *FIT_FIELDS])
    return pa.concat_tables(
        pa.Table.from_arrays(
            [*aggregate.keys, pa.repeat(label, aggregate.group_count), *fits.flatten()],
            [*key_names, LABEL_COLUMN, *FIT_FIELDS],
        )
        for label, fits in zip(labels, fit_columns, strict=True)
    )


def _report_progress(batches: Iterable[pa.Table], row_count: int | None) -> Generator[pa.Table]:
    with tqdm(total=row_count, desc="gaussmle", unit=" rows", unit_scale=True) as progress_bar:
        for batch in split_large_tables(batches):
            yield batch
            progress_bar.update(len(batch))
