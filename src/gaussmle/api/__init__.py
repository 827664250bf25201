"""The table functions, such as `fit` and `merge`, and operations for the extras."""
