"""The DuckDB macros, generated from the core. `python -m gaussmle.sql` prints the plain SQL file."""
