"""Finds the variables and the keys in a table of fits, or in a readout from `gaussmle.contrast`."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.adapters.dispatch import get_adapter
from gaussmle.adapters.selection import Column, ColumnName, Selection
from gaussmle.api.arguments import LABEL_COLUMN
from gaussmle.api.materialized import (
    FitArrays,
    Float64Array,
    Int64Array,
    collect_rows,
    factorize_rows,
    take_rows,
    to_fit_arrays,
    to_float_arrays,
)
from gaussmle.api.operations import DESCRIBE_FIELDS
from gaussmle.api.readout import READOUT_FIELDS
from gaussmle.core.schema import FIT_FIELDS
from gaussmle.plot.keys import export_keys

type KeyColumns = dict[ColumnName, pa.ChunkedArray]


class Differences(NamedTuple):
    """The columns of a readout that a chart uses. A null is NaN."""

    n: Float64Array
    difference: Float64Array
    low: Float64Array
    high: Float64Array

    @classmethod
    def from_columns(cls, columns: Mapping[str, pa.ChunkedArray]) -> Differences:
        return cls(*(to_float_arrays(columns[name], null_value=math.nan).high for name in cls._fields))

    def take(self, indices: Int64Array) -> Differences:
        return Differences(*(field[indices] for field in self))


class VariableEstimates(NamedTuple):
    """The rows of one variable."""

    name: ColumnName | None  # None for flat columns without LABEL_COLUMN
    estimates: FitArrays | Differences
    keys: KeyColumns


def read_estimates(table: object, by: object) -> list[VariableEstimates]:
    adapter = get_adapter(table)
    # A table of fits may have the fields of a test added, but those do not include `control_n`.
    is_readout = {"control_n", *Differences._fields} <= set(adapter.column_names)
    fields_by_variable: dict[ColumnName | None, list[Column]]
    estimate_names: Collection[ColumnName]
    if is_readout:
        fields_by_variable = {None: [adapter.get_column(name) for name in Differences._fields]}
        estimate_names = READOUT_FIELDS
    else:
        fields_by_variable = adapter.find_fits()
        estimate_names = FIT_FIELDS if None in fields_by_variable else tuple(fields_by_variable)
    if by is None:
        key_columns = [
            adapter.get_column(name) for name in adapter.column_names if name not in estimate_names
        ]
    else:
        key_columns = adapter.resolve("by", by)
    is_labeled = LABEL_COLUMN in adapter.column_names and len(fields_by_variable) == 1
    if is_labeled:
        key_columns = [column for column in key_columns if column.name != LABEL_COLUMN]
        key_columns.append(adapter.get_column(LABEL_COLUMN))

    all_fields = [field for fields in fields_by_variable.values() for field in fields]
    rows = collect_rows(adapter, Selection(key_columns, all_fields))
    keys = {
        column.name: take_rows(key, rows.group_ids)
        for column, key in zip(key_columns, export_keys(rows.keys), strict=True)
    }
    labels = keys.pop(LABEL_COLUMN) if is_labeled else None
    if by is None:
        first_estimate_index = next(
            index for index, name in enumerate(adapter.column_names) if name in estimate_names
        )
        keys = _infer_keys(keys, adapter.column_names[:first_estimate_index], labels, len(rows.group_ids))

    arrays = iter(rows.numbers.columns)
    convert_fields = Differences.from_columns if is_readout else to_fit_arrays
    variables = [
        VariableEstimates(name, convert_fields({str(field.name): next(arrays) for field in fields}), keys)
        for name, fields in fields_by_variable.items()
    ]
    return variables if labels is None or len(labels) == 0 else _split_by_label(variables[0], labels)


def _split_by_label(stacked: VariableEstimates, labels: pa.ChunkedArray) -> list[VariableEstimates]:
    label_ids, first_rows = factorize_rows([labels], len(labels))
    variables = []
    for label_id, name in enumerate(take_rows(labels, first_rows).to_pylist()):
        rows = np.flatnonzero(label_ids == label_id)
        keys = {key_name: take_rows(key, rows) for key_name, key in stacked.keys.items()}
        variables.append(VariableEstimates(name, stacked.estimates.take(rows), keys))
    return variables


def _infer_keys(
    columns: KeyColumns, leading_names: Collection[ColumnName], labels: pa.ChunkedArray | None, row_count: int
) -> KeyColumns:
    """Separate the keys among `columns` from statistics that were added to the fits.

    Keys usually precede the fit, as `leading_names` do, and they distinguish rows. Statistics distinguish no
    further rows.
    """
    keys: KeyColumns = {}

    def count_groups(*arrays: pa.ChunkedArray | None) -> int:
        return len(factorize_rows([array for array in arrays if array is not None], row_count).first_rows)

    for name, column in columns.items():
        is_float = pa.types.is_floating(column.type)
        if name in DESCRIBE_FIELDS and is_float:
            continue
        is_leading = name in leading_names
        if is_leading and (not keys or _is_categorical(column.type)):
            keys[name] = column
        elif count_groups(labels, *keys.values(), column) > count_groups(labels, *keys.values()):
            # Where keys repeat, as in two concatenated tables, a statistic still differs in every row.
            may_be_statistic = keys and not is_leading and (is_float or pa.types.is_nested(column.type))
            if not (may_be_statistic and count_groups(column) == row_count):
                keys[name] = column
    return keys


def _is_categorical(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is one that statistics do not have, such as text, a category or a date."""
    statistic_tests = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_decimal,
        pa.types.is_boolean,
        pa.types.is_nested,
        pa.types.is_null,
    )
    return not any(test(dtype) for test in statistic_tests)
