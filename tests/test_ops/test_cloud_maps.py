"""Moving packed clouds by matrices and by fields."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

from pcssl import ops
from pcssl.ops.points.transforms import interpolate_grids, map_clouds

backends = pytest.mark.parametrize("backend", [nullcontext, ops.use_torch_backend])
layouts = pytest.mark.parametrize("sizes", [(40, 40, 40), (1, 70, 9)])


@backends
@layouts
def test_each_cloud_is_multiplied_by_its_own_matrix(backend, sizes):
    torch.manual_seed(0)
    points, matrices = torch.randn(3, sum(sizes)).T, torch.randn(3, 3, 3)
    of_points = matrices.double().numpy().repeat(sizes, axis=0)
    with backend(), torch.autocast("cpu"):
        found = map_clouds(points, sizes, matrices)
    np.testing.assert_allclose(found, np.einsum("nij,nj->ni", of_points, points), atol=1e-5)


@backends
@layouts
def test_grids_are_interpolated_as_scipy_wraps_them(backend, sizes):
    torch.manual_seed(0)
    points, grids = 9 * torch.randn(sum(sizes), 3), torch.randn(3, 4, 4, 4, 3)
    with backend():
        found = interpolate_grids(points, sizes, grids)
    for cloud, grid, values in zip(points.split(sizes), grids, found.split(sizes), strict=True):
        for axis in range(3):
            wanted = map_coordinates(grid[..., axis], cloud.T, order=1, mode="grid-wrap")
            np.testing.assert_allclose(values[:, axis], wanted, atol=1e-5)


def test_gradients_reach_the_points():
    points = torch.ones(4, 3, requires_grad=True)
    map_clouds(points, (1, 3), 2 * torch.eye(3).expand(2, 3, 3)).sum().backward()
    assert (points.grad == 2).all()
