"""A boolean is 0 or 1 wherever a value is taken."""

import pyarrow as pa
import pytest

from tests.support.builders import build_table
from tests.support.oracles import assert_groups

FLAGS = [True, False, None, True, True, False, True, False, False, True, True]
NUMBERS = [None if flag is None else float(flag) for flag in FLAGS]
KEYS = [0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 3]
VALUES = [float(index * index + 1) for index in range(len(FLAGS))]


def test_boolean_values(engine):
    assert_groups(engine.fit(build_table(FLAGS, k=KEYS)), KEYS, NUMBERS)


def test_weighted_boolean_values(engine):
    assert_groups(engine.fit(build_table(FLAGS, VALUES, KEYS)), KEYS, NUMBERS, VALUES)


def test_boolean_weights(engine):
    assert_groups(engine.fit(build_table(VALUES, FLAGS, KEYS)), KEYS, VALUES, NUMBERS)


@pytest.mark.requires_functions(parameter="name")
@pytest.mark.parametrize("name", ["zscore", "logpdf", "variance_at", "cdf", "pvalue", "ttest"])
def test_boolean_argument(evaluator, name):
    fits = [(5, 0.25, 4)] * len(FLAGS)
    expected = evaluator.evaluate(name, fits, NUMBERS)
    assert evaluator.evaluate(name, fits, pa.array(FLAGS)) == expected
    assert evaluator.evaluate(name, fits[:1], True) == expected[:1]


@pytest.mark.parametrize(("name", "column_count"), [("normality", 1), ("censored_fit", 2)])
def test_boolean_values_in_holistic_aggregate(evaluate_holistic, name, column_count):
    expected = evaluate_holistic(name, *[NUMBERS] * column_count)
    assert evaluate_holistic(name, *[FLAGS] * column_count) == expected
