"""Resolution and validation of the arguments of the table functions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gaussmle.adapters.selection import (
    Column,
    ColumnName,
    ColumnResolver,
    Selection,
    find_duplicate,
    validate_key_names,
)
from gaussmle.core.schema import FIT_FIELDS
from gaussmle.errors import ErrorCode, format_value
from gaussmle.validation import is_number, validate_integer

# With a list of values, this result column names the value column that a row describes.
LABEL_COLUMN = "column"


class FitColumns(NamedTuple):
    """The columns that the arguments of `fit` resolve to."""

    keys: list[Column]
    values: list[Column]
    weights: Column | None
    is_labeled: bool = False  # whether the result has LABEL_COLUMN

    @property
    def selection(self) -> Selection:
        return Selection(self.keys, self.values if self.weights is None else [*self.values, self.weights])

    @property
    def labels(self) -> list[str] | None:
        """The entry of LABEL_COLUMN for each value column, or None if the result lacks it."""
        return [str(column.name) for column in self.values] if self.is_labeled else None


def resolve_fit_columns(table: ColumnResolver, value: object, by: object, weights: object) -> FitColumns:
    keys = table.resolve("by", by)
    values = table.resolve("value", value)
    is_labeled = len(values) > 1 or table.is_multi_column(value)
    if is_labeled:  # as in Polars, a selector excludes the keys
        key_names = [key.name for key in keys]
        values = [column for column in values if not (column.is_from_selector and column.name in key_names)]
    if not values:
        raise ValueError('value must name at least one column, as in fit(table, "x")')
    if (label := find_duplicate([str(column.name) for column in values])) is not None:
        # `merge` would pool them.
        raise ValueError(f"value names two columns whose labels both read {label!r} as text; rename one")
    validate_key_names(keys, [*FIT_FIELDS, LABEL_COLUMN] if is_labeled else FIT_FIELDS)
    return FitColumns(keys, values, resolve_optional_column(table, "weights", weights), is_labeled)


def resolve_merge_columns(table: ColumnResolver, by: object) -> Selection:
    keys = table.resolve("by", by)
    validate_key_names(keys, FIT_FIELDS)
    if LABEL_COLUMN in table.column_names and LABEL_COLUMN not in [key.name for key in keys]:
        keys.append(table.get_column(LABEL_COLUMN))
    return Selection(keys, find_fit_fields(table))


def validate_same_keys(selections: Sequence[Selection]) -> list[ColumnName]:
    """Return the names of the keys, which all tables of a list must share."""
    key_names, *other_key_names = ([key.name for key in selection.keys] for selection in selections)
    if any(names != key_names for names in other_key_names):
        raise ValueError(
            f"the tables must have the same keys, got {[key_names, *other_key_names]!r:.200}; "
            f"a column named {LABEL_COLUMN!r} is always a key, so add it to all tables or drop it"
        )
    return key_names


def find_fit_fields(table: ColumnResolver) -> list[Column]:
    """Find the fields of a table that has flat fits, or exactly one column of fits."""
    fits = table.find_fits()
    if len(fits) > 1:
        raise ValueError(f"the columns {', '.join(map(repr, fits))} all hold fits; select one of them first")
    (fields,) = fits.values()
    return fields


def resolve_optional_column(table: ColumnResolver, parameter: str, argument: object) -> Column | None:
    if argument is None:
        return None
    if isinstance(argument, list):
        raise TypeError(f"{parameter} must be the name of one column, got a list")
    columns = table.resolve(parameter, argument)
    if len(columns) != 1:
        raise ValueError(f"{parameter} must name one column, got {len(columns)}")
    return columns[0]


def resolve_value_column(table: ColumnResolver, value: object) -> Column:
    column = resolve_optional_column(table, "value", value)
    if column is None:
        raise ValueError("value must name one column, got None")
    return column


def validate_count(name: str, value: object) -> int:
    """Raise a ValueError for anything but a positive integer, whatever its type."""
    try:
        return validate_integer(name, value, minimum=1)
    except TypeError as error:
        raise ValueError(*error.args) from None


def validate_level(level: object) -> float:
    if not is_number(level) or not 0 < float(level) < 1:
        raise ValueError(f"{ErrorCode.INVALID_LEVEL.message}, got {format_value(level)}")
    return float(level)


def validate_added_names(function_name: str, table: ColumnResolver, added_names: Iterable[str]) -> None:
    for name in added_names:
        if name in table.column_names:
            raise ValueError(
                f"{function_name} adds a column {name!r}, which the table has; drop or rename it first"
            )


def validate_threads(threads: object) -> int | None:
    return None if threads is None else validate_count("threads", threads)
