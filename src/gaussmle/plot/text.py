"""Formatting of users' names, keys and numbers as the text of a chart."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile

_MAX_LABEL_LENGTH = 60


def escape_text(text: str) -> str:
    """Return text that renders the same, but that neither Vega nor a web page interprets as code."""
    # Vega takes a title such as `if` or `valueOf` for an identifier. It trims the space when it renders.
    # The invisible word joiner keeps `</script>` from ending the script element that holds the chart.
    return re.sub("<(?=[/!])", "<\u2060", text) + " "


def format_label(value: object) -> str:
    """Format a name or a key. It is quoted and escaped if it is empty, or has invisible characters."""
    text = "null" if value is None else str(value)
    is_visible = text and text == text.strip() and not re.search("[\0-\x1f\ufffe\uffff]", text)
    return text if is_visible else json.dumps(text)


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def shorten_labels(labels: Sequence[str]) -> list[str]:
    """Bound the length of `labels`, and number them if they are not all distinct."""
    shortened = [_shorten_label(label, labels) for label in labels]
    if len(set(shortened)) == len(shortened):
        return shortened
    return [f"{label} ({number})" for number, label in enumerate(shortened, 1)]


def _shorten_label(label: str, all_labels: Sequence[str]) -> str:
    """Keep both ends of `label`, and the part where it first differs from the most similar other label."""
    if len(label) <= _MAX_LABEL_LENGTH:
        return label
    part_length = _MAX_LABEL_LENGTH // 3
    prefix_lengths = [_count_common_prefix(label, other) for other in all_labels if other != label]
    max_start = len(label) - 2 * part_length
    start = min(max(max(prefix_lengths, default=0) - part_length // 2, part_length), max_start)
    head = label[:part_length] + ("…" if start > part_length else "")
    tail = ("…" if start < max_start else "") + label[-part_length:]
    return head + label[start : start + part_length] + tail


def _count_common_prefix(left: str, right: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, left, right, strict=False)))
