"""Aggregation of a stream of tables, in memory proportional to the groups and not to the rows.

The tables are resized into batches. Each batch is reduced to a partial aggregate, and partial aggregates are
merged by the same group-by, with their moments as its input rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import pyarrow as pa

from gaussmle.kernels.arrow import from_numpy
from gaussmle.kernels.finalize import as_input_columns, finalize_fits
from gaussmle.kernels.groupby import aggregate_by_key
from gaussmle.kernels.inputs import InputColumns
from gaussmle.kernels.moment_columns import MomentColumns
from gaussmle.kernels.parallel import ThreadPool

# Selects the columns of each variable from a table.
type InputReader = Callable[[pa.Table], Sequence[InputColumns]]

# Group ids are int32, and the pending partial aggregates can have a few times this many rows.
MAX_GROUPS = 1 << 28

# Small tables are concatenated, to amortize the fixed cost of a group-by. Large ones are split, to bound its
# memory and the time until an interrupt is handled.
_MIN_BATCH_ROWS = 1 << 21
_MAX_BATCH_ROWS = 1 << 24
_MAX_BATCH_TABLES = 1 << 12
_MAX_BATCH_BYTES = 1 << 25
# A group-by also has a cost per group, so batches grow with the group count.
_BATCH_ROWS_PER_GROUP = 8
_BATCH_BYTES_PER_GROUP = 128

# Partial aggregates are not merged before they take this much memory, including a fixed overhead for each.
_MIN_PENDING_BYTES = 1 << 24
_PARTIAL_OVERHEAD_BYTES = 1 << 15


class PartialAggregate(NamedTuple):
    """The distinct keys of some rows, and for each variable their moments and the decimal scale of those."""

    keys: list[pa.ChunkedArray]
    moments: list[MomentColumns]
    scales: list[int]

    @property
    def group_count(self) -> int:
        return len(self.moments[0].n)

    def to_table(self) -> pa.Table:
        """Return the keys, followed by the float64 columns that `create_partial_reader` reads."""
        columns = [*self.keys, *(from_numpy(column) for variable in self.moments for column in variable)]
        return pa.Table.from_arrays(columns, [str(index) for index in range(len(columns))])

    def to_fits(self, pool: ThreadPool) -> list[pa.StructArray]:
        """Return a column of fits for each variable. This overwrites `moments`."""
        return [
            finalize_fits(moments, scale, pool)
            for moments, scale in zip(self.moments, self.scales, strict=True)
        ]


def create_partial_reader(key_count: int, scales: Sequence[int]) -> InputReader:
    """Create the reader for the result of `PartialAggregate.to_table`."""

    def read_inputs(table: pa.Table) -> list[InputColumns]:
        variables = batched(table.columns[key_count:], len(MomentColumns._fields), strict=True)
        return [
            as_input_columns(MomentColumns(*columns), scale)
            for columns, scale in zip(variables, scales, strict=True)
        ]

    return read_inputs


def aggregate_tables(
    tables: Iterable[pa.Table], groupings: Sequence[Sequence[int]], read_inputs: InputReader, pool: ThreadPool
) -> list[PartialAggregate]:
    """Aggregate `tables` by each of `groupings`, which are lists of column indices, in a single pass.

    `tables` must yield at least one table.
    """
    aggregators = [_StreamingAggregator(key_indices, read_inputs, pool) for key_indices in groupings]

    def get_group_count() -> int:
        return max(aggregator.merged_group_count for aggregator in aggregators)

    for batch in _concat_small_tables(split_large_tables(tables), get_group_count):
        for aggregator in aggregators:
            aggregator.add_batch(batch)
        del batch  # free it before the next one is read
    return [aggregator.merge_partials() for aggregator in aggregators]


def split_large_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in tables:
        if len(table) <= _MAX_BATCH_ROWS:
            yield table
        else:
            for start in range(0, len(table), _MAX_BATCH_ROWS):
                yield table.slice(start, _MAX_BATCH_ROWS)


def _concat_small_tables(
    tables: Iterator[pa.Table], get_group_count: Callable[[], int]
) -> Iterator[pa.Table]:
    buffer = _TableBuffer(next(tables))
    for table in tables:
        if buffer.is_full(get_group_count()):
            yield buffer.concat_tables()
            buffer = _TableBuffer(table)
        else:
            buffer.append_table(table)
    yield buffer.concat_tables()


class _TableBuffer:
    """The tables of the next batch."""

    def __init__(self, first_table: pa.Table) -> None:
        self._tables = [first_table]
        self._row_count = len(first_table)
        self._byte_count = 0
        # Measuring visits every table, so it is done at table counts that grow geometrically.
        self._next_measured_count = 2

    def append_table(self, table: pa.Table) -> None:
        self._tables.append(table)
        self._row_count += len(table)
        if len(self._tables) >= self._next_measured_count:
            # Count only what buffering adds to one table. Slices share buffers, and so may dictionaries.
            self._byte_count = self.concat_tables().get_total_buffer_size() - table.get_total_buffer_size()
            self._next_measured_count += self._next_measured_count // 2

    def is_full(self, group_count: int) -> bool:
        row_limit = min(max(_MIN_BATCH_ROWS, _BATCH_ROWS_PER_GROUP * group_count), _MAX_BATCH_ROWS)
        byte_limit = max(_MAX_BATCH_BYTES, _BATCH_BYTES_PER_GROUP * group_count)
        return (
            self._row_count >= row_limit
            or self._byte_count > byte_limit
            or len(self._tables) == _MAX_BATCH_TABLES
        )

    def concat_tables(self) -> pa.Table:
        return pa.concat_tables(self._tables) if len(self._tables) > 1 else self._tables[0]


class _StreamingAggregator:
    """The partial aggregates of one grouping: the merged one, followed by those that are pending."""

    def __init__(self, key_indices: Sequence[int], read_inputs: InputReader, pool: ThreadPool) -> None:
        self._key_indices = key_indices
        self._read_inputs = read_inputs
        self._pool = pool
        self._partials: list[PartialAggregate] = []
        self._merged_bytes = 0
        self._pending_bytes = 0

    @property
    def merged_group_count(self) -> int:
        return self._partials[0].group_count if self._partials else 0

    def add_batch(self, batch: pa.Table) -> None:
        # Merging only when the pending partials outgrow the merged one keeps the total work linear, and the
        # number of roundings small.
        if self._pending_bytes > max(self._merged_bytes, _MIN_PENDING_BYTES):
            self.merge_partials()
        self._append_partial(self._aggregate_table(batch, self._key_indices, self._read_inputs))

    def merge_partials(self) -> PartialAggregate:
        """Return the aggregate of all batches so far."""
        if len(self._partials) > 1:
            key_count = len(self._key_indices)
            table = pa.concat_tables(partial.to_table() for partial in self._partials)
            read_inputs = create_partial_reader(key_count, self._partials[0].scales)
            self._partials = []
            self._pending_bytes = 0
            self._append_partial(self._aggregate_table(table, range(key_count), read_inputs))
        return self._partials[0]

    def _append_partial(self, partial: PartialAggregate) -> None:
        key_bytes = sum(key.get_total_buffer_size() for key in partial.keys)
        moment_bytes = sum(column.nbytes for variable in partial.moments for column in variable)
        byte_count = key_bytes + moment_bytes + _PARTIAL_OVERHEAD_BYTES
        if self._partials:
            self._pending_bytes += byte_count
        else:
            self._merged_bytes = byte_count
        self._partials.append(partial)

    def _aggregate_table(
        self, table: pa.Table, key_indices: Sequence[int], read_inputs: InputReader
    ) -> PartialAggregate:
        variables = read_inputs(table)
        groups = aggregate_by_key([table.column(index) for index in key_indices], variables, self._pool)
        partial = PartialAggregate(groups.keys, groups.moments, [variable.scale for variable in variables])
        if partial.group_count > MAX_GROUPS:
            raise ValueError(
                f"by must give at most {MAX_GROUPS:,} groups, got {partial.group_count:,} or more; "
                "partition the data by key, and fit each partition separately"
            )
        return partial
