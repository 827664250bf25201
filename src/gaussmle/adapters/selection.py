"""Resolution of column arguments against a table's schema."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple, TypeGuard

from gaussmle.core.schema import REQUIRED_FIELDS, Fit, find_flat_fields
from gaussmle.errors import format_value

# A string, except in pandas, which allows any label.
type ColumnName = Hashable

_MAX_LISTED_NAMES = 20


class Column(NamedTuple):
    name: ColumnName  # in results and error messages
    source_name: ColumnName  # in the table; differs from `name` for a computed column or a struct field
    field: str | None = None  # the field to read, if the source column is a struct
    is_from_selector: bool = False  # matched by a pattern or a selector, and not named explicitly


class Selection(NamedTuple):
    """The columns to read: the keys, then the numeric columns. A column may be in both lists."""

    keys: Sequence[Column]
    numbers: Sequence[Column]

    @property
    def columns(self) -> list[Column]:
        return [*self.keys, *self.numbers]

    @property
    def names(self) -> list[str]:
        """The names of the columns in Arrow. They need not be unique."""
        return [str(column.name) for column in self.columns]

    @property
    def source_names(self) -> list[ColumnName]:
        """The distinct columns of the table that have to be read."""
        return list(dict.fromkeys(column.source_name for column in self.columns))


class ColumnResolver:
    """Resolves arguments such as `by` to the columns of one table."""

    def __init__(self, column_names: Sequence[ColumnName]) -> None:
        self.column_names = list(column_names)

    def resolve(self, parameter: str, argument: object) -> list[Column]:
        """Resolve an argument that is None, one column or a list of columns."""
        if argument is None:
            return []
        items = argument if self.is_list(argument) else [argument]
        columns = [column for item in items for column in self.resolve_item(parameter, item)]
        if (name := find_duplicate([column.name for column in columns])) is not None:
            raise ValueError(f"{parameter} names column {name!r} twice; list it once")
        return columns

    def is_list(self, argument: object) -> TypeGuard[Sequence[object]]:
        return isinstance(argument, list | tuple)

    def is_multi_column(self, argument: object) -> bool:
        """Return whether `argument` has a form that can stand for any number of columns."""
        return self.is_list(argument)

    def resolve_item(self, parameter: str, item: object) -> list[Column]:
        if isinstance(item, str):
            return [self.get_column(str(item))]
        message = f"{parameter} must be a column name or a list of names, got {format_value(item)}"
        if type(item).__name__ in ("Expr", "Selector"):
            message += "; only Polars frames take expressions"
        raise TypeError(message)

    def get_column(self, name: ColumnName) -> Column:
        match_count = self.column_names.count(name)
        if match_count == 0:
            choices = ", ".join(map(repr, self.column_names[:_MAX_LISTED_NAMES]))
            ellipsis = ", ..." if len(self.column_names) > _MAX_LISTED_NAMES else ""
            raise ValueError(f"column {name!r} not found; choose from {choices}{ellipsis}")
        if match_count > 1:
            raise ValueError(f"{match_count} columns are named {name!r}; rename all but one")
        return Column(name, name)

    def get_struct_fields(self) -> dict[ColumnName, Sequence[str]]:
        """Return the field names of each struct column."""
        return {}

    def find_fits(self) -> dict[ColumnName | None, list[Column]]:
        """Find the fields of flat fits, under the key None, or else those of each struct column of fits."""
        missing_names = [name for name in REQUIRED_FIELDS if name not in self.column_names]
        if not missing_names:
            return {None: [self.get_column(name) for name in find_flat_fields(self.column_names)]}
        fits: dict[ColumnName | None, list[Column]] = {}
        for name, fields in self.get_struct_fields().items():
            if set(REQUIRED_FIELDS) <= set(fields):
                source_name = self.get_column(name).source_name
                fits[name] = [Column(field, source_name, field) for field in Fit._fields if field in fields]
        if not fits:
            raise ValueError(
                f"a table of fits has the columns n, mean and variance, but {missing_names[0]!r} is missing, "
                "and no column is a struct of them; make fits with gaussmle.fit"
            )
        return fits


def validate_key_names(keys: Sequence[Column], result_names: Collection[str]) -> None:
    for key in keys:
        if key.name in result_names:
            raise ValueError(f"key {key.name!r} has the name of a result column; rename it first")


def find_duplicate(names: Sequence[ColumnName]) -> ColumnName | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
