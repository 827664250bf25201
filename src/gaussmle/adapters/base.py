"""The interface that each table library's adapter implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import pyarrow as pa

from gaussmle.adapters.selection import Column, ColumnName, ColumnResolver, Selection

# A table of any supported library. Which library is known only at run time.
type NativeTable = Any
# Reduces one or more batches of the selected columns to a result. It also gets their row count, if known.
type BatchReducer = Callable[[Iterable[pa.Table], int | None], pa.Table]
# Computes new columns, row by row, from the selected ones. It gets the keys' own values, never codes.
type ColumnMapper = Callable[[pa.Table], pa.Table]


class Reducible(Protocol):
    """A table or a bare array, as the input of a `BatchReducer`."""

    def reduce(self, selection: Selection, reducer: BatchReducer) -> NativeTable: ...


class TableAdapter(ColumnResolver, ABC):
    """Reads a table as Arrow, and returns results in the table type of the same library."""

    # Whether `reduce` matched keys by a rule that its result does not carry, such as a collation.
    has_custom_key_equality = False

    @abstractmethod
    def reduce(
        self, selection: Selection, reducer: BatchReducer, *, returns_keys: bool = True
    ) -> NativeTable:
        """Run `reducer`. If `returns_keys`, its result starts with the keys, whose types are restored."""

    @abstractmethod
    def append_columns(self, selection: Selection, mapper: ColumnMapper) -> NativeTable:
        """Return the whole table, followed by the columns that `mapper` computes."""

    @property
    def schema(self) -> object:
        """Equal for tables that `concat` accepts together. None for a stream, which it does not accept."""
        return None

    def get_type_name(self, column: Column) -> str:
        """Return the type of the source column. Requires a `schema`."""
        raise NotImplementedError

    def project(self, selection: Selection) -> NativeTable:
        """Return a table of the selected columns, under their result names. Requires a `schema`."""
        raise NotImplementedError

    @staticmethod
    @abstractmethod
    def concat(tables: Sequence[NativeTable]) -> NativeTable:
        """Concatenate tables that have the same schema."""

    @staticmethod
    @abstractmethod
    def unify_types(tables: Sequence[NativeTable]) -> list[NativeTable]:
        """Cast tables that have the same column names to one schema, in which distinct keys stay distinct."""


def create_key_type_error(name: ColumnName, dtypes: Iterable[object]) -> TypeError:
    """Build the error for a key whose types in several tables have no safe common type."""
    type_names = " and ".join(sorted(set(map(str, dtypes))))
    return TypeError(f"key {name!r} has the types {type_names}; cast it to one of them")
