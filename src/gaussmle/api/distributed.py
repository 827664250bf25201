"""Two-phase aggregation for a distributed engine, which shuffles partial aggregates between the phases."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from gaussmle.adapters.selection import Selection
from gaussmle.api.reducers import build_fits_table
from gaussmle.kernels.dtypes import require_numeric
from gaussmle.kernels.moment_columns import MomentColumns
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.kernels.streaming import InputReader, PartialAggregate, aggregate_tables, create_partial_reader

__all__ = ["InputReader", "TwoPhaseAggregation", "require_numeric"]


class TwoPhaseAggregation:
    """The functions that run on each partition. They use one thread, as the engine runs a task per core.

    A partial aggregate has the keys, followed by `moment_count` float64 columns. All zeros is the identity.
    """

    def __init__(
        self,
        selection: Selection,
        number_types: Sequence[pa.DataType],
        read_inputs: InputReader,
        labels: Sequence[str] | None,
    ) -> None:
        self._names = selection.names
        self._key_count = len(selection.keys)
        self._read_inputs = read_inputs
        self._labels = labels
        column_types = [*[pa.null()] * self._key_count, *number_types]
        empty_batch = pa.Table.from_arrays([pa.nulls(0, dtype) for dtype in column_types], self._names)
        self._scales = [inputs.scale for inputs in read_inputs(empty_batch)]
        self.moment_count = len(self._scales) * len(MomentColumns._fields)

    def aggregate_rows(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Reduce batches of the selected columns to partial aggregates."""
        named_batches = (batch.rename_columns(self._names) for batch in batches)
        pool = ThreadPool(1)
        for aggregate in self._reduce_batches(named_batches, self._read_inputs, pool):
            yield from aggregate.to_table().to_batches()

    def merge_partials(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Reduce partial aggregates to fits. All partial aggregates of a key must be in one partition."""
        read_partials = create_partial_reader(self._key_count, self._scales)
        key_names = self._names[: self._key_count]
        pool = ThreadPool(1)
        for aggregate in self._reduce_batches(batches, read_partials, pool):
            yield from build_fits_table(aggregate, key_names, self._labels, pool).to_batches()

    def _reduce_batches(
        self, batches: Iterable[pa.RecordBatch], read_inputs: InputReader, pool: ThreadPool
    ) -> list[PartialAggregate]:
        """Return one aggregate, or none for an empty partition."""
        tables = (pa.Table.from_batches([batch]) for batch in batches)
        first_table = next(tables, None)
        if first_table is None:
            return []
        return aggregate_tables(chain([first_table], tables), [range(self._key_count)], read_inputs, pool)
