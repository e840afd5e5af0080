"""Graphs, filters and cleaning of one cloud, on SciPy."""
