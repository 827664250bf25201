"""Altair charts of fits. The rows are summarized first, so a chart is small whatever the size of the data.

Only Polars inputs are processed with Polars, whose thread pool deadlocks in a forked process.
"""

from gaussmle.extras import require_extra
lazy from gaussmle.plot.charts import density, intervals, qq

require_extra("plot", "altair")

__all__ = ["density", "intervals", "qq"]
