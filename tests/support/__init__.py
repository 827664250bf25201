"""Engines, oracles and data builders that the tests share."""
