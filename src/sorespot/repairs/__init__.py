"""Mending a model by training a copy of it, and judging the copy on data that it never saw."""
