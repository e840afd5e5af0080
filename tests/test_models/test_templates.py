"""Matching objects that lie any way."""

from itertools import permutations, product

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from sklearn.kernel_ridge import KernelRidge

from pcssl.models.templates import Templates
from pcssl.ops.points.descriptors import GRADIENT_CELLS, gradient_grid, squared_up


def blobs(count, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.random((count, 200, 3)) ** rng.uniform(0.4, 3, (count, 1, 3))
    return torch.tensor(points * rng.uniform(0.2, 1, (count, 1, 3))).float()


def test_the_walls_of_a_box_count_for_the_axis_that_they_face():
    points = torch.rand(3, 2, 3000, 3, generator=torch.Generator().manual_seed(0))
    for axis in range(3):
        points[axis, 0, :, axis], points[axis, 1, :, axis] = 0, 1
    grid = gradient_grid(points.view(1, -1, 3)).view(*[GRADIENT_CELLS] * 3, 3)
    assert [int(grid[cell].argmax()) for cell in ((0, 4, 4), (4, -1, 4), (4, 4, 0))] == [0, 1, 2]
    assert grid[4, 4, 4].max() < 0.2 * grid.max()


@pytest.mark.parametrize(("axis", "degrees"), [("x", 20), ("y", 55), ("z", -35)])
def test_a_tilted_chair_is_squared_up(axis, degrees):
    chair = np.random.default_rng(0).uniform(-0.4, 0.4, (600, 3))
    chair[:200, 0], chair[200:400, 1], chair[400:, 2] = 0.4, 0.4, -0.1
    tilted = Rotation.from_euler(axis, degrees, degrees=True).apply(chair)
    found = squared_up(torch.tensor(tilted).float()[None])[0].numpy()
    turn = np.linalg.lstsq(chair, found)[0]
    np.testing.assert_allclose(np.sort(np.abs(turn)), [[0, 0, 1]] * 3, atol=1e-4)


def test_the_kernel_is_that_of_the_best_of_48_turned_clouds():
    known, new, templates = blobs(4), blobs(3, seed=1), Templates(4, 2)
    templates.fit(gradient_grid(known), torch.tensor([0, 0, 1, 1]))
    turns = product(permutations(range(3)), product((1, -1), repeat=3))
    turned = [gradient_grid(new[..., order] * torch.tensor(signs)) for order, signs in turns]
    best = (torch.stack(turned) @ gradient_grid(known).T).amax(dim=0)
    for grids in turned[::7]:
        torch.testing.assert_close(
            templates.kernel(grids), (6 * best - 6).exp(), atol=1e-4, rtol=1e-4
        )


def test_the_answers_are_those_of_kernel_ridge_regression_with_balanced_classes():
    labels, templates = torch.tensor([0, 0, 0, 0, 1, 2]), Templates(9, 4)
    known, new = gradient_grid(blobs(6)), gradient_grid(blobs(5, seed=1))
    templates.fit(known, labels)
    oracle = KernelRidge(0.15, kernel="precomputed").fit(
        templates.kernel(known)[:, :6].numpy(), np.eye(4)[labels], 3 / np.array([4, 4, 4, 4, 1, 1])
    )
    expected = torch.tensor(10 * oracle.predict(templates.kernel(new)[:, :6].numpy())).float()
    torch.testing.assert_close(templates(new), expected.log_softmax(dim=1), atol=1e-3, rtol=0)
