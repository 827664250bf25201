"""Selection, ordering and labeling of the groups that a chart shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.api.arguments import validate_count
from gaussmle.api.materialized import Float64Array, Int64Array, take_rows
from gaussmle.plot.keys import format_keys, rank_keys
from gaussmle.plot.text import format_label, shorten_labels


class ShownGroups(NamedTuple):
    indices: Int64Array  # in the order of their keys
    labels: list[str]
    note: str  # says how many groups are shown, or is empty if all are


def select_largest_groups(
    sizes: Float64Array, keys: Sequence[pa.ChunkedArray], max_groups: int, key_names: Sequence[object] = ()
) -> ShownGroups:
    """Select the groups with the largest `sizes`. Among equal sizes, the smaller keys win.

    With `key_names`, each key in a label follows its column's name.
    """
    max_groups = validate_count("max_groups", max_groups)
    candidates = np.arange(len(sizes))
    if len(sizes) > max_groups:
        min_size = np.partition(sizes, -max_groups)[-max_groups]
        candidates = candidates[~(sizes < min_size)]
    if keys:
        ranks = [rank_keys(take_rows(key, candidates)) for key in keys]
        candidates = candidates[np.lexsort(ranks[::-1])]
    largest = np.argsort(-sizes[candidates], kind="stable")[:max_groups]
    indices = candidates[np.sort(largest)]

    key_labels = [format_keys(key, indices) for key in keys]
    for index, name in enumerate(key_names):
        key_labels[index] = [f"{format_label(name)} = {label}" for label in key_labels[index]]
    labels = [", ".join(parts) for parts in zip(*key_labels, strict=True)] if keys else ["all"] * len(indices)
    note = f"the {len(indices)} largest of {len(sizes):,} groups" if len(indices) < len(sizes) else ""
    return ShownGroups(indices, shorten_labels(labels), note)
