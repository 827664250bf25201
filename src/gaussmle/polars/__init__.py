"""The `.gauss` namespaces of Polars expressions and frames."""

import polars as pl

from gaussmle.jit.threads import INTERRUPT_CHECKS


def _check_interrupt() -> None:
    """After Ctrl-C, every computation in Polars raises KeyboardInterrupt until the running query ends."""
    pl.Series([0]).sum()


INTERRUPT_CHECKS.append(_check_interrupt)
