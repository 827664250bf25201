"""Runs sections of the benchmarks, and prints their results as Markdown."""

import argparse
import importlib
import re
import sys
import time
from pathlib import Path

from benchmarks import report
from benchmarks.options import PROJECT_ROOT, Options

DEFAULT_SECTIONS = (
    "tables",
    "sweep",
    "scaling",
    "streams",
    "engines",
    "pipelines",
    "functions",
    "inference",
    "startup",
)
DEFAULT_ROW_COUNT = 5_000_000
SECTION_ROW_COUNTS = {"sweep": 8_000_000, "spark": 10_000_000}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        choices=[*DEFAULT_SECTIONS, "baseline", "spark"],
        help="the default is all but baseline and spark, or baseline alone with --baseline",
    )
    parser.add_argument("--rows", type=int, help="the row count from which a section derives its sizes")
    parser.add_argument(
        "--groups", type=int, nargs="+", help="group counts to use instead of a section's own"
    )
    parser.add_argument("--rounds", type=int, default=7, help="the most repeats after a first call")
    parser.add_argument("--only", default="", help="a regular expression that selects cases by name")
    parser.add_argument("--no-memory", action="store_true", help="skip the cases that measure memory")
    parser.add_argument("--baseline", type=Path, help="another checkout to compare the working tree with")
    parser.add_argument(
        "--chart", type=Path, default=PROJECT_ROOT / "docs/sweep.svg", help="the output path of sweep's chart"
    )
    arguments = parser.parse_args()
    if "baseline" in arguments.sections and arguments.baseline is None:
        parser.error("the baseline section requires --baseline PATH")
    if arguments.baseline and not (arguments.baseline / "src/gaussmle").is_dir():
        parser.error(f"--baseline must be a checkout that contains src/gaussmle, got {arguments.baseline}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    for section in arguments.sections or (["baseline"] if arguments.baseline else DEFAULT_SECTIONS):
        options = Options(
            row_count=arguments.rows or SECTION_ROW_COUNTS.get(section, DEFAULT_ROW_COUNT),
            group_counts=arguments.groups,
            max_rounds=arguments.rounds,
            name_pattern=re.compile(arguments.only),
            measures_memory=not arguments.no_memory,
            baseline_checkout=arguments.baseline,
            chart_path=arguments.chart,
        )
        print(f"\n## {section}", flush=True)
        start = time.perf_counter()
        with report.record_failure(section):
            importlib.import_module(f"benchmarks.{section}").run_section(options)
        print(f"{section} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if report.failures:
        sys.exit(f"failed: {'; '.join(report.failures)}")


if __name__ == "__main__":
    main()
