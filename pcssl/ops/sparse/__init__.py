"""Voxel grids and sparse convolution."""
