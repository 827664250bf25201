"""Arrow columns to fits and results. Importing a module here, other than `dtypes`, loads numba."""
