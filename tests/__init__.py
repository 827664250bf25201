"""The test suite. `conftest.py` describes its fixtures, markers and tiers."""
