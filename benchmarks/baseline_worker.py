"""The cases of the baseline section, and the state of a worker process that runs them.

They use only the public interface of release 0.2.0, so that they run in any checkout since then.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks.comparison import Case, CaseSet
from benchmarks.datasets import DATASETS
from benchmarks.measure import measure_seconds, time_call
from benchmarks.options import Options
from benchmarks.results import as_implementation, extract_values
from benchmarks.startup import FRAME_SETUP, STEPS, Step

# These load gaussmle, which must wait until the worker has chosen its checkout and timed the cold steps.
lazy import gaussmle
lazy from benchmarks import engines, functions, peers, pipelines, streams, tables

_DUCKDB_SETUP = "import gaussmle.duckdb, benchmarks.peers; connection = benchmarks.peers.connect_duckdb()"
_ALL_STEPS = STEPS | {
    "zscore": Step(FRAME_SETUP, "df.select(pl.col('x').gauss.fit().gauss.zscore('x'))"),
    "rolling_fit": Step(FRAME_SETUP, "df.select(pl.col('x').gauss.rolling_fit(2))"),
    "normality": Step(FRAME_SETUP, "df.select(pl.col('x').gauss.normality())"),
    "censored_fit": Step(FRAME_SETUP, "df.select(pl.col('x').gauss.censored_fit('x'))"),
    "first DuckDB query": Step(
        _DUCKDB_SETUP, "connection.sql('SELECT gauss_fit(x) FROM range(9) t(x)').fetchall()"
    ),
}
COLD_STEPS = {f"cold compile, {name}": step for name, step in _ALL_STEPS.items()}
_KEY_SHAPES = ("dense integers", "sparse integers", "short strings", "36-character strings")

_case_sets: dict[str, CaseSet] = {}
_loaded_cases: dict[str, Case] = {}
_resources = ExitStack()


def time_cold_step(name: str) -> float:
    step = COLD_STEPS[name]
    namespace: dict[str, object] = {}
    exec(step.setup, namespace)
    seconds, _ = time_call(partial(exec, step.statement, namespace))
    return seconds


def create_case_sets(row_count: int) -> list[str]:
    """Return the names of the sets. The slow interfaces get a fraction of `row_count`."""
    inputs = tables.list_inputs(row_count)
    for name in _KEY_SHAPES:
        inputs += [tables.TableInput(f"{name}, {n:,} groups", name, row_count, n) for n in (100, 1_000_000)]
    inputs += [tables.TableInput(f"{name}, 1,000 rows", name, 1000, 100) for name in _KEY_SHAPES[1:3]]
    for item in inputs:
        _case_sets[item.name] = CaseSet(
            _create_fit_cases, item.row_count, (item.dataset_name, item.group_count)
        )
    fifth = row_count // 5
    _case_sets.update(
        {
            "table functions": CaseSet(functions.create_table_function_cases, row_count),
            "Parquet": CaseSet(streams.create_stream_cases, row_count, (_resources,)),
            "stored fits": CaseSet(_create_merge_cases, row_count),
            "Polars, 1,000 rows": CaseSet(engines.create_polars_cases, 1000, (10,)),
            "Polars, 10,000 groups": CaseSet(engines.create_polars_cases, fifth, (10_000,)),
            "Polars, 300,000 groups": CaseSet(engines.create_polars_cases, fifth, (300_000,)),
            "Polars over": CaseSet(pipelines.create_over_cases, fifth, (10_000,)),
            "Polars windows": CaseSet(engines.create_window_cases, fifth, (100,)),
            "Polars functions": CaseSet(functions.create_function_cases, fifth // 5, ("Polars",)),
            "Polars holistic": CaseSet(
                functions.create_holistic_cases, fifth, (functions.GROUP_SIZE, "Polars")
            ),
            "Polars holistic, one group": CaseSet(
                functions.create_holistic_cases, fifth // 2, (fifth, "Polars")
            ),
            "DuckDB, 10,000 groups": CaseSet(engines.create_duckdb_cases, row_count, (10_000,)),
            "DuckDB, 300,000 groups": CaseSet(engines.create_duckdb_cases, fifth, (300_000,)),
            "DuckDB functions": CaseSet(functions.create_function_cases, fifth // 5, ("DuckDB",)),
            "DuckDB holistic": CaseSet(
                functions.create_holistic_cases, fifth, (functions.GROUP_SIZE, "DuckDB")
            ),
            "SQL file": CaseSet(engines.create_macro_cases, fifth, (10_000,)),
        }
    )
    return list(_case_sets)


def _create_fit_cases(row_count: int, dataset_name: str, group_count: int) -> Iterator[Case]:
    yield Case("fit", peers.prepare_gaussmle(DATASETS[dataset_name].build_table(row_count, group_count)))


def _create_merge_cases(row_count: int) -> Iterator[Case]:
    fits = gaussmle.fit(DATASETS["dense integers"].build_frame(row_count, row_count // 10), "x", "k")
    fits = fits.sort("k").with_columns(pl.col("k") % 1000)
    packed = fits.select("k", fit=pl.struct(pl.exclude("k")))
    yield Case("merge by a key", partial(gaussmle.merge, fits, "k"))
    yield Case("merge of 20 tables", partial(gaussmle.merge, list(fits.iter_slices(len(fits) // 20)), "k"))
    yield Case("merge in group_by", partial(packed.group_by("k").agg, pl.col("fit").gauss.merge()))


def load_cases(set_name: str, options: Options) -> list[str]:
    """Replace the loaded cases by the selected ones of a set, and return their names."""
    _loaded_cases.clear()
    cases = _case_sets[set_name].select_cases(lambda name: options.is_selected(f"{set_name}: {name}"))
    _loaded_cases.update({f"{set_name}: {name}": case for name, case in cases.items()})
    return list(_loaded_cases)


def evaluate_case(name: str) -> NDArray[np.float64]:
    case = _loaded_cases[name]
    implementation = as_implementation(case.ours)
    return extract_values(implementation, implementation.call(), case.field)


def time_case(name: str) -> float:
    return measure_seconds(as_implementation(_loaded_cases[name].ours).call)


def release_resources() -> None:
    _resources.close()
