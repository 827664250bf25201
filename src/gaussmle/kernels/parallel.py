"""The partitioning of one call's rows among threads."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from gaussmle.jit.threads import submit_task, wait_for_result
from gaussmle.jit.types import Int64Array

# Dispatching a task to a thread takes about as long as fitting this many rows.
_MIN_ROWS_PER_THREAD = 1 << 16
# The calling thread takes no part in a longer job, so that it can handle Ctrl-C.
_MAX_ROWS_IN_CALLER = 1 << 24


class ThreadPool:
    """Runs each job on at most `thread_count` threads, which all calls borrow from `jit.threads`."""

    def __init__(self, thread_count: int | None) -> None:
        self.thread_count = thread_count or os.process_cpu_count() or 1

    def partition_rows(self, row_count: int, max_partitions: int | None = None) -> list[tuple[int, int]]:
        """Return one (start, stop) per thread. The partitioning is static, so results are reproducible."""
        limit = min(self.thread_count, max_partitions or self.thread_count)
        return _split_range(row_count, min(limit, row_count // _MIN_ROWS_PER_THREAD))

    def map[T, R](self, task: Callable[[T], R], items: Sequence[T], row_count: int) -> list[R]:
        """Run `task` on each item. `row_count` is the total work, which decides how many threads are used.

        After an exception, the other threads finish in the background. They own the memory that they use.
        """

        def map_partition(start: int, stop: int) -> list[R]:
            return [task(item) for item in items[start:stop]]

        thread_count = min(self.thread_count, len(items), row_count // _MIN_ROWS_PER_THREAD)
        partitions = _split_range(len(items), thread_count)
        own_partition = partitions.pop(0) if row_count <= _MAX_ROWS_IN_CALLER else (0, 0)
        futures = [submit_task(partial(map_partition, *partition)) for partition in partitions]
        results = map_partition(*own_partition)
        for future in futures:
            results += wait_for_result(future)
        return results

    def map_rows[R](self, row_count: int, task: Callable[[int, int], R], row_cost: int = 1) -> list[R]:
        """Run `task(start, stop)` on equal partitions. `row_cost` is relative to fitting a row."""
        work = row_count * row_cost
        partitions = [(start // row_cost, stop // row_cost) for start, stop in self.partition_rows(work)]
        return self.map(lambda partition: task(*partition), partitions, work)

    def map_segments[R](
        self, offsets: Int64Array, task: Callable[[int, int], R], row_cost: int = 1
    ) -> list[R]:
        """Run `task(start_segment, stop_segment)` on ranges of segments that have similar row counts."""
        work = int(offsets[-1]) * row_cost
        starts = np.searchsorted(offsets, [start // row_cost for start, _ in self.partition_rows(work)])
        partitions = list(pairwise([*starts.tolist(), len(offsets) - 1]))
        return self.map(lambda partition: task(*partition), partitions, work)


def _split_range(length: int, part_count: int) -> list[tuple[int, int]]:
    """Return the (start, stop) of equal parts of `range(length)`, and of at least one."""
    part_count = max(part_count, 1)
    return list(pairwise(length * index // part_count for index in range(part_count + 1)))
