"""Adapters that read each library's tables as Arrow, and convert results back to the library's types."""
