"""A reduction of a LazyFrame as a node of a lazy query, with predicate pushdown for its keys."""

import traceback
from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import polars as pl
from polars.lazyframe.resolver import FilterExpr, LazyFrameResolver

type FrameReducer = Callable[[Iterable[pl.DataFrame]], pl.DataFrame]


@dataclass(frozen=True, eq=False)
class LazyReduction(LazyFrameResolver):
    """Polars calls `resolve_lazyframe` when it optimizes a query, with the filters above this node."""

    source: pl.LazyFrame
    reducer: FrameReducer
    result_schema: pl.Schema
    key_names: Collection[str]  # the result's keys that are columns of `source` under the same name

    def schema(self) -> pl.Schema:
        return self.result_schema

    def cse_eq(self, other: object) -> bool:
        return self is other

    def resolve_lazyframe(self, *, filters: list[FilterExpr], **_hints: object) -> pl.LazyFrame:
        """A filter on keys drops whole groups, so it can drop their rows instead. Polars still applies it."""
        predicates = [item.expr for item in filters if self._reads_only_own_keys(item.expr)]
        # Polars moves the filter on toward the scan only past columns that read no other rows.
        source = self.source.filter(predicates) if predicates else self.source
        # With `pl.defer`, many such sources would start at once, and leave no thread for their inner queries.
        return pl.LazyFrame().map_batches(
            partial(_reduce_stream, source, self.reducer), schema=self.result_schema
        )

    def _reads_only_own_keys(self, predicate: pl.Expr) -> bool:
        names = set(predicate.meta.root_names())
        return (
            bool(names)
            and names <= set(self.key_names)
            and predicate.meta.is_row_separable(schema=self.result_schema)
        )


def _reduce_stream(source: pl.LazyFrame, reducer: FrameReducer, _placeholder: pl.DataFrame) -> pl.DataFrame:
    with closing(_read_batches(source)) as batches:
        return reducer(batches)


def _read_batches(frame: pl.LazyFrame) -> Generator[pl.DataFrame]:
    """Run the query. It stops when the last reference to its stream is dropped, which a traceback delays."""
    stream = frame.collect_batches(engine="streaming")
    try:
        while True:
            yield next(stream)
    except StopIteration as error:
        if not _is_end_of_stream(error):
            raise RuntimeError("a Python function in the LazyFrame raised StopIteration") from error
    except KeyboardInterrupt as error:
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        del stream


def _is_end_of_stream(error: StopIteration) -> bool:
    """Polars passes on a user function's StopIteration, which has a message or that function's frame."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return not error.args and all(module == __name__ or module.startswith("polars.") for module in modules)
