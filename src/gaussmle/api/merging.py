"""`merge` of one table, or of a list of tables whose columns and types may differ."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from gaussmle.adapters.base import NativeTable, TableAdapter
from gaussmle.adapters.dispatch import get_adapter
from gaussmle.adapters.selection import Selection
from gaussmle.api.arguments import resolve_merge_columns, validate_same_keys
from gaussmle.api.reducers import FitReducer, read_fit_inputs


@dataclass(frozen=True)
class Merger:
    threads: int | None
    show_progress: bool

    def merge_table(self, table: NativeTable, by: object) -> NativeTable:
        adapter = get_adapter(table)
        return self._reduce_fits(adapter, resolve_merge_columns(adapter, by))

    def merge_list(self, tables: Sequence[NativeTable], by: object) -> NativeTable:
        """Concatenate the tables and merge once, as far as their layouts allow.

        A layout is the names and types of a fit's fields. Casting fields to a common type could round them,
        so each layout is merged separately first, which makes its fields float64.
        """
        adapters = [get_adapter(table) for table in tables]
        if len({adapter.concat for adapter in adapters}) != 1:
            raise TypeError("fits must be a list of one or more tables of one kind: Polars, pandas, or Arrow")
        library = adapters[0]
        keys = resolve_merge_columns(library, by).keys
        if all(key.name == key.source_name for key in keys):  # a computed key may depend on its whole table
            adapters = list(_concat_equal_schemas(tables, adapters))
        selections = [resolve_merge_columns(adapter, by) for adapter in adapters]
        key_names = validate_same_keys(selections)
        if len(adapters) == 1:
            return self._reduce_fits(adapters[0], selections[0])

        def merge_concatenation(parts: Sequence[NativeTable]) -> NativeTable:
            return self.merge_table(library.concat(library.unify_types(parts)), key_names)

        tables_by_layout = self._group_by_layout(adapters, selections)
        results = [merge_concatenation(parts) for parts in tables_by_layout.values()]
        return results[0] if len(results) == 1 else merge_concatenation(results)

    def _group_by_layout(
        self, adapters: Sequence[TableAdapter], selections: Sequence[Selection]
    ) -> dict[Hashable, list[NativeTable]]:
        """Project each table to its keys and fields. A stream is merged instead, which bounds its memory."""
        tables_by_layout: dict[Hashable, list[NativeTable]] = defaultdict(list)
        for adapter, selection in zip(adapters, selections, strict=True):
            if adapter.schema is None:
                tables_by_layout[None].append(self._reduce_fits(adapter, selection))
            else:
                layout = tuple((column.name, adapter.get_type_name(column)) for column in selection.numbers)
                tables_by_layout[layout].append(adapter.project(selection))
            if adapter.has_custom_key_equality:
                raise TypeError(
                    "only DuckDB can match these keys; combine the relations with union, and merge that"
                )
        return tables_by_layout

    def _reduce_fits(self, adapter: TableAdapter, selection: Selection) -> NativeTable:
        reducer = FitReducer(len(selection.keys), read_fit_inputs, None, self.threads, self.show_progress)
        return adapter.reduce(selection, reducer)


def _concat_equal_schemas(
    tables: Sequence[NativeTable], adapters: Sequence[TableAdapter]
) -> Iterator[TableAdapter]:
    """Concatenate each run of tables with one schema, so that its columns are resolved only once."""
    for schema, run in groupby(range(len(tables)), lambda index: adapters[index].schema):
        indices = list(run)
        if schema is None or len(indices) == 1:
            yield from (adapters[index] for index in indices)
        else:
            yield get_adapter(adapters[0].concat([tables[index] for index in indices]))
