"""NIST's Statistical Reference Datasets, on every engine."""

import math
import re

import pytest

from tests.support.builders import build_table
from tests.support.oracles import approx_relative, assert_fit, assert_groups

# Rounding the decimal inputs to float64 limits the agreement with the certified standard deviation.
STD_TOLERANCES = {"NumAcc3": 1e-9, "NumAcc4": 1e-8}


def parse_certified_value(header, symbol):
    return float(re.search(rf"\s{symbol}:\s+(\S+)", header)[1])


@pytest.mark.parametrize(
    "dataset", ["PiDigits", "Mavro", "Michelso", "Lew", "Lottery", "NumAcc1", "NumAcc2", "NumAcc3", "NumAcc4"]
)
def test_univariate_dataset(engine, read_nist, dataset):
    header, rows = read_nist(dataset)
    values = [value for (value,) in rows]
    fit = engine.fit(build_table(values))[0]
    assert_fit(fit, values)
    assert fit["mean"] == approx_relative(parse_certified_value(header, "ybar"), 1e-14)
    sample_std = math.sqrt(fit["variance"] * fit["n"] / (fit["n"] - 1))
    assert sample_std == approx_relative(
        parse_certified_value(header, "s"), STD_TOLERANCES.get(dataset, 1e-12)
    )


@pytest.mark.parametrize("dataset", ["SiRstv", "SmLs01", "SmLs04", "SmLs07"])
def test_grouped_dataset(engine, read_nist, dataset):
    _, rows = read_nist(dataset)
    keys = [int(key) for key, _ in rows]
    values = [value for _, value in rows]
    assert_groups(engine.fit(build_table(values, k=keys)), keys, values)
