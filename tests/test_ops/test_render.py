import math

import numpy as np
import pytest
import torch

from pcssl import ops
from pcssl.models.teachers import Pictures
from pcssl.structures import PointBatch, PointCloud

FROM_X = ops.Camera((4, 0, 0), fov=2 * math.degrees(math.atan(0.25)))  # spans -1 to 1 at x = 0


def ink(picture):
    return (picture < 1).any(dim=0)


def test_a_point_lands_where_perspective_puts_it_as_a_disc_on_white():
    picture = ops.render(torch.tensor([[[0, 0.5, 0.25]]]), FROM_X, 200, radius=0.1, solid=False)[0]
    rows, columns = ink(picture).nonzero().float().T + 0.5
    assert (columns.mean(), rows.mean()) == pytest.approx((150, 75), abs=0.05)  # +y right, +z up
    assert len(rows) == pytest.approx(math.pi * 10**2, rel=0.03)
    assert picture[:, ink(picture)].std() > 0.01  # shaded


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_the_nearer_point_hides_the_farther(order):
    points, colors = (
        torch.tensor([[0.5, 0, 0], [-0.5, 0, 0]]),
        torch.tensor([[1.0, 0, 0], [0, 0, 1]]),
    )
    picture = ops.render(
        points[None, order], FROM_X, 32, radius=0.2, solid=False, colors=colors[None, order]
    )[0]
    assert picture[0, 16, 16] > 0.4 and picture[2, ink(picture)].max() == 0


def test_points_behind_the_camera_or_out_of_view_are_not_drawn():
    points = torch.tensor([[[5.0, 0, 0], [4, 0, 0], [0, 1e30, 0], [0, 0, -3]]])
    assert (ops.render(points, FROM_X, 16, radius=0.1) == 1).all()


def test_a_sparse_square_becomes_a_solid_one_of_nearly_its_own_size():
    points = torch.tensor(np.random.default_rng(0).uniform(-0.5, 0.5, (1, 400, 3)) * (0, 1, 1))
    covered = ink(ops.render(points, FROM_X, 100)[0])
    assert covered[29:71, 29:71].float().mean() > 0.98
    assert covered.sum() == pytest.approx(50 * 50, rel=0.15)


@pytest.mark.parametrize(
    "camera", [ops.Camera((0, 0, 4)), ops.Camera.orbit(0, 90), ops.Camera.orbit(40, -90)]
)
def test_a_camera_may_look_along_the_up_axis(camera):
    np.testing.assert_allclose(camera.axes() @ camera.axes().T, np.eye(3), atol=1e-12)
    assert ink(ops.render(torch.zeros(1, 1, 3), camera, 16, radius=0.2, solid=False)[0])[8, 8]


@pytest.mark.parametrize("seed", range(3))
def test_rasterize_agrees_with_testing_every_pixel_against_every_splat(seed):
    rng = np.random.default_rng(seed)
    splats = (
        rng.integers((-8, -8, 0, 0, 0), (56, 56, 4, 20, 3), (30, 5)) / 4
    )  # exact, with many ties
    x, y, z, radius, bulge = splats.T[:, :, None, None]
    spread = (np.arange(12) + 0.5 - x) ** 2 + (np.arange(12)[:, None] + 0.5 - y) ** 2
    depths = np.where((spread <= radius**2) & (radius > 0), z + spread * bulge, np.inf)
    arguments = torch.tensor(splats), torch.tensor([0, 30]), 12
    with ops.use_torch_backend():
        twin = ops.rasterize(*arguments)
    for winner, depth in (ops.rasterize(*arguments), twin):
        np.testing.assert_array_equal(depth[0], depths.min(axis=0))
        np.testing.assert_array_equal(
            winner[0], np.where(np.isinf(depths).all(axis=0), -1, depths.argmin(axis=0))
        )


def test_a_camera_for_each_cloud_draws_what_each_would_alone():
    points = torch.randn(3, 200, 3, generator=torch.Generator().manual_seed(0)) / 3
    cameras = [ops.Camera.orbit(azimuth, 20) for azimuth in (0, 50, 170)]
    alone = [ops.render(cloud[None], own) for cloud, own in zip(points, cameras, strict=True)]
    torch.testing.assert_close(ops.render(points, cameras), torch.cat(alone))
    for wrong in (cameras[:2], [*cameras[:2], ops.Camera.orbit(0, 0, distance=6)]):
        with pytest.raises(ValueError, match="each cloud needs a camera"):
            ops.render(points, wrong)


@pytest.mark.parametrize("seed", range(3))
def test_an_x_ray_is_the_light_that_a_kernel_density_lets_pass(seed):
    from sklearn.neighbors import KernelDensity

    points = np.random.default_rng(seed).uniform(-0.7, 0.7, (40 + 300 * seed, 3)) ** 3 + 0.2
    # From +x, y runs to the right and z upwards.
    steps = np.linspace(-1, 1, 33)[1::2]
    pixels = [(y, z) for z in steps[::-1] for y in steps]
    density = np.exp(KernelDensity(bandwidth=0.1).fit(points[:, 1:]).score_samples(pixels))
    with torch.autocast("cpu"):
        picture = ops.x_ray(torch.tensor(points)[None], ops.Camera.orbit(0, 0), 16, 0.1, 0.5)
    np.testing.assert_allclose(picture[0, 1].flatten(), np.exp(-0.5 * density), atol=1e-5)


def test_x_rays_follow_the_other_views_and_show_a_shelf_that_those_hide():
    grid = torch.cartesian_prod(*[torch.linspace(-0.5, 0.5, 15)] * 3)
    walls, shelf = grid.abs().amax(dim=1) == 0.5, grid[:, 2].abs() < 1e-6
    batch = PointBatch.from_clouds([PointCloud(grid[e].numpy()) for e in (walls, walls | shelf)])
    pictures = Pictures(32, [(0, 0)], relief=0.0, x_rays=[(0, 0)])
    drawn = pictures(batch)
    assert drawn[:, :1].equal(Pictures(32, [(0, 0)], relief=0.0)(batch))
    assert pictures.pick(batch, [1, 0]).equal(drawn[[0, 1], [1, 0]])
    outside, inside = (drawn[0, :, 0, 15:17, 12:20].float() - drawn[1, :, 0, 15:17, 12:20]).mean(
        (1, 2)
    )
    assert abs(outside) < 2 and inside > 50
