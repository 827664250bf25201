from decimal import Decimal

import pyarrow as pa
import pytest


@pytest.mark.parametrize("offset", [10**30, 10**37])
@pytest.mark.parametrize(("name", "column_count"), [("normality", 1), ("censored_fit", 2)])
def test_spread_below_double_double_precision_raises(evaluate_holistic, name, column_count, offset):
    values = pa.array([Decimal(offset + step) for step in (0, 1, 3, 7)], pa.decimal128(38, 0))
    with pytest.raises(Exception, match="agree in so many digits"):
        evaluate_holistic(name, *[values] * column_count)
