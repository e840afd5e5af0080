"""The ops behind `pcssl process`, on shapes whose surfaces are known in closed form."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from shapes import cube, off_cube, off_sphere, sphere

from pcssl import io, ops
from pcssl.ops.filtering.downsampling import METHODS

both_methods = pytest.mark.parametrize("method", ["planes", "laplacian"])
FAR = np.array([6e5, 5e6, 300])


def noisy(points, deviation):
    return np.random.default_rng(1).normal(points, deviation)


@both_methods
@pytest.mark.parametrize(("count", "deviation"), [(3000, 0.005), (3000, 0.04), (30_000, 0.06)])
def test_denoising_adapts_to_noise_and_density_and_does_not_shrink(method, count, deviation):
    given = noisy(sphere(count), deviation)
    assert ops.estimate_noise(given) == pytest.approx(deviation, rel=0.15)
    result = ops.denoise(given, method)
    assert np.mean(off_sphere(result) ** 2) < 0.25 * deviation**2
    assert abs(off_sphere(result).mean()) < 0.1 * deviation


@both_methods
def test_edges_survive_and_a_clean_cloud_stays(method):
    clean = cube(10_000)
    given, at_edge = noisy(clean, 0.005), np.sort(abs(clean))[:, 1] > 0.48
    before, after = (off_cube(each) ** 2 for each in (given, ops.denoise(given, method)))
    assert after.mean() < 0.25 * before.mean() and after[at_edge].mean() < 1.5 * before.mean()
    assert (ops.denoise(clean, method) == clean).all()
    assert abs(ops.denoise(sphere(2000), method) - sphere(2000)).max() < 5e-4


def test_denoising_ignores_units_place_order_and_repeats():
    given = noisy(sphere(2000), 0.02)
    result, rows = ops.denoise(given), np.random.default_rng(0).permutation(3000) % 2000
    assert_allclose((ops.denoise(8 * given + FAR) - FAR) / 8, result, atol=1e-6)
    assert_allclose(ops.denoise(given[rows]), result[rows], atol=1e-12)


def test_outliers_neither_move_nor_spoil_the_surface_and_a_volume_is_left_alone():
    strays = 1.5 * sphere(40)
    result = ops.denoise(np.r_[noisy(sphere(4000), 0.01), strays])
    assert (result[4000:] == strays).mean() > 0.9
    assert np.mean(off_sphere(result[:4000]) ** 2) < 2e-5
    volume = np.random.default_rng(0).random((3000, 3))
    assert (ops.denoise(volume) == volume).all()


def test_the_bunny_loses_most_of_its_noise_and_keeps_its_size(shared):
    from trimesh import Trimesh
    from trimesh.triangles import closest_point

    cloud = io.read(shared / "data/files/ply/bunny.ply")
    mesh, size = Trimesh(cloud.points, cloud.faces), np.linalg.norm(np.ptp(cloud.points, axis=0))

    def error(points):
        near = mesh.triangles[KDTree(mesh.triangles_center).query(points, 12)[1].ravel()]
        gaps = closest_point(near, points.repeat(12, 0)).reshape(-1, 12, 3) - points[:, None]
        return (gaps**2).sum(axis=2).min(axis=1).mean()

    result = ops.denoise(given := noisy(cloud.points, 0.005 * size))
    assert error(result[::10]) < 0.15 * error(given[::10])
    assert np.linalg.norm(np.ptp(result, axis=0)) == pytest.approx(size, rel=0.005)


def layers(count, number, gap):
    """Each point's offset, in one of `number` layers."""
    return gap * np.random.default_rng(2).integers(number, size=(count, 1))


def rods(count, number, radius):
    """The surfaces of parallel rods along x, on a grid of `number` by `number`."""
    rng = np.random.default_rng(0)
    angles, axes = rng.uniform(0, 2 * np.pi, count), rng.integers(number, size=(count, 2))
    around = radius * np.c_[np.cos(angles), np.sin(angles)]
    return np.c_[rng.random(count), axes / (number - 1) + around]


def lattice(count):
    return np.concatenate([np.roll(rods(count // 3, 3, 0.03), axis, axis=1) for axis in range(3)])


def spring(count):
    along, around = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, count))
    radii, heights = 0.6 + 0.02 * np.cos(around), along / 4 + 0.02 * np.sin(around)
    return np.c_[radii * np.cos(12 * along), radii * np.sin(12 * along), heights]


def gridded_plates(count):
    steps = np.linspace(0, 1, round((count / 2) ** 0.5))
    return np.stack(np.meshgrid(steps, steps, [0, 0.03]), axis=-1).reshape(-1, 3)


THIN_SHAPES = {
    "two shells": lambda count: sphere(count) * (1 - layers(count, 2, 0.06)),
    "three shells": lambda count: sphere(count) * (1 - layers(count, 3, 0.04)),
    "hollow box": lambda count: cube(count) * (1 - layers(count, 2, 0.04)),
    "gridded plates": gridded_plates,
    "lattice": lattice,
    "spring": spring,
}


@pytest.mark.parametrize("count", [1024, 2500])
@pytest.mark.parametrize("name", THIN_SHAPES)
def test_thin_walls_layers_and_wires_are_not_taken_for_noise(name, count):
    points = THIN_SHAPES[name](count)
    for placed in (points, Rotation.random(rng=0).apply(points) + FAR):
        assert (ops.denoise(placed) == placed).all()


def test_a_stated_noise_is_removed_even_from_what_looks_like_two_walls():
    walls = THIN_SHAPES["two shells"](2000)
    assert off_sphere(ops.denoise(walls, noise=0.03)).std() < 0.5 * off_sphere(walls).std()


@pytest.mark.parametrize("deviation", [0.01, 0.02, 0.04])
@pytest.mark.parametrize("distribution", ["normal", "laplace", "uniform"])
def test_a_small_cloud_loses_noise_of_any_distribution(distribution, deviation):
    bounds = (-1, 1) if distribution == "uniform" else (0, 1)
    noise = getattr(np.random.default_rng(1), distribution)(*bounds, (1024, 3))
    points = sphere(1024) + noise * deviation / noise.std()
    assert np.mean(off_sphere(ops.denoise(points)) ** 2) < 0.5 * np.mean(off_sphere(points) ** 2)


def test_the_layers_of_rounded_coordinates_count_as_noise():
    ground = noisy(np.random.default_rng(0).random((5000, 3)) * [1, 1, 0], 0.006).round(2)
    assert ops.denoise(ground)[:, 2].std() < 0.5 * ground[:, 2].std()


def test_clean_modelnet40_shapes_stay(shared):
    shapes = np.load(shared / "data/modelnet40/train.npz")["points"][::100].astype(np.float64)
    moves = [np.sqrt(((ops.denoise(shape) - shape) ** 2).sum(axis=1).mean()) for shape in shapes]
    assert np.mean(np.array(moves) > 0.005) < 0.02  # the shapes have radius 1


@pytest.mark.parametrize(
    "name", ["pcd/milk.pcd", "pcd/car6.pcd", "pcd/lamppost.pcd", "las/plane.laz", "ply/hippo1.ply"]
)
def test_scan_lines_and_depth_steps_do_not_hide_the_noise_of_real_scans(shared, name):
    assert ops.estimate_noise(io.read(shared / "data/files" / name).points) > 0


def test_a_haze_of_outliers_goes_and_the_sparse_end_of_a_scan_stays():
    rng = np.random.default_rng(0)
    haze = rng.uniform(-2, 2, (500, 3))
    found = ops.find_outliers(np.r_[sphere(10_000), haze])
    assert not found[:10_000].any() and found[10_000:][abs(off_sphere(haze)) > 0.2].mean() > 0.95
    ranges, angles = np.exp(rng.uniform(0, 4, 30_000)), rng.uniform(0, 2 * np.pi, 30_000)
    ground = np.c_[ranges * np.cos(angles), ranges * np.sin(angles), 0 * ranges]
    assert ops.find_outliers(ground).mean() < 0.002


def test_a_dense_clump_or_a_step_in_density_tears_no_hole():
    clump = noisy(sphere(1).repeat(30, axis=0), 1e-4)
    assert ops.find_outliers(np.r_[sphere(2000), clump]).sum() < 10  # its very neighbours
    x, y = np.mgrid[:80, :80].reshape(2, -1)
    fine = np.c_[x, y, 0 * x]
    assert ops.find_outliers(np.r_[fine, 8 * fine[(x < 20) & (y < 10)] + [87, 0, 0]]).sum() < 15


def test_a_stray_row_at_the_origin_does_not_stop_denoising():
    given = noisy(0.1 * sphere(3000), 0.001)
    result = ops.denoise(np.r_[given + FAR, [[0, 0, 0]]])
    assert_allclose(result[:-1] - FAR, ops.denoise(given), atol=5e-4)
    assert off_sphere(10 * (result[:-1] - FAR)).std() < 0.005 and abs(result[-1]).max() < 0.005


def test_normals_face_outwards_on_each_part_and_up_on_the_ground():
    ball = sphere(1500)
    normals = ops.oriented_normals(np.r_[ball, 0.3 * ball + 5, ball[:50]] + FAR)
    assert ((normals * np.r_[ball, ball, ball[:50]]).sum(axis=1) > 0.98).all()
    unsigned = ops.estimate_normals(torch.tensor(ball)[None])[0].numpy()
    assert_allclose(abs((unsigned * normals[:1500]).sum(axis=1)), 1, atol=1e-4)
    x, y = np.random.default_rng(0).random((2, 1500))
    assert (ops.oriented_normals(np.c_[x, y, 0.05 * np.sin(9 * x)])[:, 2] > 0.8).all()


@pytest.mark.parametrize("cutoff", [0.001, 0.1, 1])
def test_the_low_pass_is_its_butterworth_response_wherever_the_cloud_lies(cutoff):
    points = noisy(sphere(400), 0.05)
    laplacian = ops.laplacian(ops.knn_graph(points, 16)).toarray()
    scaled = laplacian / (cutoff * laplacian.diagonal().mean())
    expected = np.linalg.solve(np.eye(400) + scaled @ scaled, points)
    assert_allclose(ops.low_pass(points + FAR, cutoff) - FAR, expected, atol=2e-3)


@pytest.mark.parametrize(("size", "count"), [(4000, 200), (20_000, 2000)])
def test_contour_sampling_keeps_three_times_the_share_of_edges(size, count):
    points = cube(size)
    at_edge, turned = np.sort(abs(points))[:, 1] > 0.46, Rotation.random(rng=0).apply(points) + FAR
    contour, uniform = (at_edge[ops.downsample(turned, count, e)] for e in ("contour", "uniform"))
    assert 3 * uniform.mean() < contour.mean() < 1


def test_farthest_and_voxel_sampling_even_out_the_density():
    points = np.r_[sphere(2000), 0.02 * sphere(6000) + [0, 0, 1]]
    for method in ("farthest", "voxel"):
        rows = ops.downsample(points, 300, method)
        assert (rows >= 2000).sum() < 10 and KDTree(points[rows]).query(points)[0].max() < 0.3


ODD = {
    "one": np.ones((1, 3)),
    "two": np.eye(3)[:2],
    "few": sphere(5),
    "one place": np.ones((200, 3)),
    "repeated": noisy(sphere(150), 0.01).repeat(20, axis=0),
    "flat": sphere(300) * [1, 1, 0],
    "straight": np.linspace([0, 0, 0], [1, 2, 3], 300),
    "parts": np.r_[noisy(sphere(200), 0.01), sphere(200) + 1e4, sphere(3) - 1e4],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ODD)
def test_every_op_takes_odd_clouds(name):
    points = ODD[name]
    for method in ("planes", "laplacian"):
        for noise in (None, 0.01):
            assert np.linalg.norm(ops.denoise(points, method, noise) - points, axis=1).max() < 0.1
    assert abs(ops.low_pass(points) - points).max() < 1.1
    assert (ops.high_pass(points) >= 0).all() and ops.find_outliers(points).mean() < 0.02
    normals = ops.oriented_normals(points)
    assert_allclose(np.linalg.norm(normals, axis=1), 1)
    if name in ("flat", "straight"):
        assert_allclose(normals @ (points[1] - points[0]), 0, atol=1e-6)
    for method in METHODS:
        for count in (1, 160, 5000):
            rows = ops.downsample(points, count, method)
            assert len(rows) == min(count, len(points)) and (np.diff(rows) > 0).all()
            assert len(np.unique(points[rows], axis=0)) == min(
                count, len(np.unique(points, axis=0))
            )
