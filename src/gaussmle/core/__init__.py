"""The mathematics, in plain Python. This package imports only the standard library."""
