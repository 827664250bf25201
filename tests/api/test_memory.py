"""A fit's memory is proportional to the groups.

Each case runs in its own process, since allocators retain freed memory.
"""

from textwrap import dedent

import pytest

from tests.support.paths import PROJECT_ROOT
from tests.support.processes import run_python

PROLOGUE = """
import numpy as np
import pyarrow as pa
import gaussmle
from benchmarks.measure import measure_peak_megabytes

rng = np.random.default_rng(0)
thread_count = 2
value_columns = "x"

def build_table(keys):
    return pa.table({"k": keys} | dict.fromkeys(np.atleast_1d(value_columns).tolist(), np.ones(len(keys))))

def build_stream(batch_count, build_keys):
    batches = (build_table(build_keys(index)).to_batches()[0] for index in range(batch_count))
    return pa.RecordBatchReader.from_batches(build_table(build_keys(0)).schema, batches)

def sample_with_copied_dictionary(entries, row_count):
    indices = rng.integers(0, len(entries), row_count).astype(np.int32)
    return pa.DictionaryArray.from_arrays(indices, pa.concat_arrays([entries]))

def build_labels(count, width=12):
    return pa.array([f"{index:0{width}}" for index in range(count)])
"""
# The first fit loads the compiled code, so that the measurement does not include it.
EPILOGUE = """
gaussmle.fit(build_stream(2, lambda _: warmup_keys), value_columns, "k")
added_megabytes, fits = measure_peak_megabytes(
    lambda: gaussmle.fit(data, value_columns, "k", threads=thread_count)
)
print(added_megabytes, sum(fits["n"].to_pylist()))
"""


def define_case(name, setup, *, value_count, max_megabytes, is_slow=False):
    """`setup` is code that assigns `data` and `warmup_keys`. `data` has `value_count` values in total."""
    marks = [pytest.mark.slow] if is_slow else []
    return pytest.param(dedent(setup), value_count, max_megabytes, id=name, marks=marks)


CASES = [
    define_case(
        "long stream",
        """
        warmup_keys = [1, 2]
        data = build_stream(200, lambda _: np.arange(500_000) % 10_000)
        """,
        value_count=1e8,
        max_megabytes=100,
    ),
    *(
        define_case(
            f"3000 ids scattered below {id_limit}",
            f"""
            warmup_keys = [1, 2**40]
            data = build_table(rng.choice({id_limit}, 3000)[rng.integers(0, 3000, 10**7)])
            """,
            value_count=1e7,
            max_megabytes=60,
            is_slow=id_limit > 1_000_000,
        )
        for id_limit in (1_000_000, 9_000_000)
    ),
    define_case(
        "dense keys on many threads",
        """
        thread_count = 48
        warmup_keys = [1, 2]
        data = build_table(rng.integers(0, 400_000, 10**7))
        """,
        value_count=1e7,
        max_megabytes=200,
        is_slow=True,
    ),
    define_case(
        "sparse keys on many threads",
        """
        thread_count = 48
        warmup_keys = np.arange(70_000) << 20
        data = build_table(rng.integers(0, 400_000, 10**7) << 20)
        """,
        value_count=1e7,
        max_megabytes=300,
    ),
    define_case(
        "few strings on many threads",
        """
        thread_count = 48
        warmup_keys = build_labels(9000)
        data = build_table(warmup_keys.take(rng.integers(0, 9000, 10**7)))
        """,
        value_count=1e7,
        max_megabytes=200,
        is_slow=True,
    ),
    *(
        define_case(
            f"many value columns and the keys 0 and {key}",
            f"""
            value_columns = [str(index) for index in range(500)]
            warmup_keys = np.arange(140_000) % 2 * {key}
            data = build_table(warmup_keys)
            """,
            value_count=7e7,
            max_megabytes=60,
            is_slow=True,
        )
        for key in (60_000, 2**40)
    ),
    define_case(
        "a copy of the dictionary per batch",
        """
        entries = build_labels(100_000)
        warmup_keys = sample_with_copied_dictionary(entries, 9)
        data = build_stream(1000, lambda _: sample_with_copied_dictionary(entries, 1000))
        """,
        value_count=1e6,
        max_megabytes=200,
        is_slow=True,
    ),
    define_case(
        "a different dictionary per batch",
        """
        entries = build_labels(50_000)
        warmup_keys = sample_with_copied_dictionary(entries, 9)
        data = build_stream(500, lambda index: sample_with_copied_dictionary(entries[index % 7 :], 1000))
        """,
        value_count=5e5,
        max_megabytes=300,
        is_slow=True,
    ),
    define_case(
        "long string keys",
        """
        warmup_keys = build_labels(100, 1000)
        data = build_stream(100, lambda _: warmup_keys.take(rng.integers(0, 100, 10_000)))
        """,
        value_count=1e6,
        max_megabytes=200,
        is_slow=True,
    ),
]


@pytest.mark.parametrize(("setup", "value_count", "max_megabytes"), CASES)
def test_memory_is_proportional_to_the_groups(setup, value_count, max_megabytes):
    output = run_python(PROLOGUE + setup + EPILOGUE, cwd=PROJECT_ROOT)
    added_megabytes, fitted_count = map(float, output.split())
    assert fitted_count == value_count
    assert added_megabytes < max_megabytes
