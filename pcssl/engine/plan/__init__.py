"""A run as a plan of stages, and where each keeps its files."""
