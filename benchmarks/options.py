"""The command-line options that every section receives."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PROJECT_ROOT = Path(__file__).resolve().parent.parent
DEFAULT_GROUP_COUNTS = (100, 10_000, 1_000_000)


class Options(NamedTuple):
    row_count: int
    group_counts: Sequence[int] | None
    max_rounds: int
    name_pattern: re.Pattern[str]
    measures_memory: bool
    baseline_checkout: Path | None
    chart_path: Path

    def is_selected(self, case_name: str) -> bool:
        return self.name_pattern.search(case_name) is not None

    def get_group_counts(self, default: Sequence[int] = DEFAULT_GROUP_COUNTS) -> Sequence[int]:
        return self.group_counts or default
