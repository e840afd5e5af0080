import numpy as np
import pytest
import torch
from op_inputs import KINDS, cloud, ragged
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from pcssl import ops
from pcssl.ops.kernels import dispatch


def assert_twins_agree(op, *args, atol=0, **kwargs):
    kernel = op(*args, **kwargs)
    with ops.use_torch_backend():
        twin = op(*args, **kwargs)
    torch.testing.assert_close(kernel, twin, rtol=0, atol=atol)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(5))
def test_kernels_equal_their_twins_on_dense_batches(kind, seed):
    rng = np.random.default_rng(seed)
    for size in (1, 2, 7, 65, int(rng.integers(100, 700))):
        points = torch.stack([cloud(rng, size, kind) for _ in range(3)])
        query = torch.stack([cloud(rng, 9, kind) for _ in range(3)])
        start = torch.tensor(rng.integers(0, size, 3))
        assert_twins_agree(ops.farthest_point_sample, points, int(rng.integers(1, 40)), start)
        for k in (1, 2, int(rng.integers(3, 70)), 300):
            assert_twins_agree(ops.knn, query, points, k)
            assert_twins_agree(ops.ball_query, query, points, rng.choice([0.25, 0.5, 1.3]), k)
        assert_twins_agree(ops.chamfer_distance, query, points)
        assert_twins_agree(ops.interpolate, query, points, torch.rand(3, size, 4), atol=1e-6)
        camera = ops.Camera(tuple(rng.normal(size=3) * 3), fov=rng.uniform(20, 100))
        assert_twins_agree(ops.render, points / 2, camera, int(rng.integers(2, 40)))
        assert_twins_agree(
            ops.render,
            points / 2,
            camera,
            24,
            radius=0.2,
            solid=False,
            colors=torch.rand(3, size, 3),
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(5))
def test_kernels_equal_their_twins_on_ragged_batches(kind, seed):
    rng = np.random.default_rng(seed)
    points, offsets = ragged(rng, kind, rng.permutation([1, 3, 40, int(rng.integers(130, 400))]))
    query, query_offsets = ragged(rng, kind, rng.integers(1, 20, 4))
    assert_twins_agree(ops.farthest_point_sample, points, 12, offsets.diff() - 1, offsets)
    for k in (1, 5, 33):
        assert_twins_agree(ops.knn, query, points, k, query_offsets, offsets)
        assert_twins_agree(ops.ball_query, query, points, 0.5, k, query_offsets, offsets)
    assert_twins_agree(ops.chamfer_distance, query, points, query_offsets, offsets)
    features = torch.rand(len(points), 4)
    assert_twins_agree(ops.interpolate, query, points, features, query_offsets, offsets, atol=1e-6)
    assert_twins_agree(
        ops.render, points / 2, ops.Camera.orbit(*rng.uniform(-90, 90, 2)), 20, offsets=offsets
    )


@pytest.mark.parametrize("kind", [*KINDS, "outlier", "flat"])
@pytest.mark.parametrize("threads", [1, 4])
def test_blocks_and_trees_change_nothing_in_large_clouds(kind, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    rng = np.random.default_rng(threads)
    usual = kind if kind in KINDS else "random"
    points, offsets = ragged(rng, usual, [int(rng.integers(2048, 4000)), 5, 17000])
    query, query_offsets = ragged(rng, usual, [150, 3, 20])
    if kind == "outlier":
        points[::1000] *= 1e6
    if kind == "flat":
        points[:, 1] = 7
    assert_twins_agree(ops.farthest_point_sample, points, 150, offsets.diff() // 2, offsets)
    for k in (1, 16, 70):
        assert_twins_agree(ops.knn, query, points, k, query_offsets, offsets)


def test_a_large_cloud_of_one_point_takes_no_exhaustive_search():
    points = torch.ones(1, 300_000, 3)  # whose pairs would take minutes
    assert (ops.knn_indices(points, points, 3) == torch.arange(3)).all()


def test_distances_have_the_gradient_of_the_norm_also_at_zero():
    points = cloud(np.random.default_rng(0), 40, "random")[None].requires_grad_()
    distances, indices = ops.knn(points, points, 4)
    expected = (points[0, indices[0]] - points[0, :, None]).norm(dim=2)[None]
    gradients = [torch.autograd.grad(each.sum(), points)[0] for each in (distances, expected)]
    torch.testing.assert_close((distances, gradients[0]), (expected, gradients[1]))


@pytest.mark.parametrize("seed", range(4))
def test_linear_max_and_its_gradients_are_those_of_the_plain_layers(seed, monkeypatch):
    monkeypatch.setattr(dispatch, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr("pcssl.ops.points.pooling._OUTPUTS_AT_ONCE", 500)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 + seed % 3)
    torch.manual_seed(seed)
    groups, size, width, outputs = torch.randint(1, 40, (4,)).tolist()
    given = [torch.randn(2, groups, size, width), torch.randn(outputs, width), torch.randn(outputs)]
    given = [each.requires_grad_() for each in given]
    results = [ops.linear_max(*given), torch.nn.functional.linear(*given).amax(dim=2)]
    torch.testing.assert_close(*results)
    gradients = [torch.autograd.grad(each.sin().sum(), given) for each in results]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-4)
    given[0].data[0, 0, -1, 0] = torch.nan
    assert ops.linear_max(*given).isnan().flatten(0, 1).all(dim=1).nonzero().tolist() == [[0]]


def test_linear_max_in_bfloat16_is_as_near_to_float32_as_the_plain_layers():
    torch.manual_seed(0)
    given = [torch.randn(*shape).requires_grad_() for shape in ((200, 8, 16), (24, 16), (24,))]
    exact = torch.nn.functional.linear(*given).amax(dim=1)
    with torch.autocast("cpu"):
        results = [ops.linear_max(*given), torch.nn.functional.linear(*given).max(dim=1).values]
    exact, ours, plain = (
        (each, *torch.autograd.grad(each.square().sum(), given)) for each in (exact, *results)
    )
    for true, own, theirs in zip(exact, ours, plain, strict=True):
        assert (own - true).norm() <= 1.2 * (theirs - true).norm()


def test_a_ragged_batch_gives_each_cloud_its_own_result():
    points, offsets = ragged(np.random.default_rng(0), "random", [30, 5, 200])
    chosen = ops.farthest_point_sample(points, 5, offsets=offsets)
    _, neighbors = ops.knn(points, points, 4, offsets, offsets)
    pictures = ops.render(points / 3, ops.Camera.orbit(10, 20), 48, offsets=offsets)
    for index, own in enumerate(points.split([30, 5, 200])):
        first = offsets[index]
        assert chosen[index].equal(ops.farthest_point_sample(own[None], 5)[0] + first)
        assert neighbors[first : first + len(own)].equal(
            ops.knn(own[None], own[None], 4)[1][0] + first
        )
        torch.testing.assert_close(
            pictures[index], ops.render(own[None] / 3, ops.Camera.orbit(10, 20), 48)[0]
        )


def test_each_sampled_point_is_the_farthest_from_those_before():
    points = cloud(np.random.default_rng(1), 300, "random")
    chosen = ops.farthest_point_sample(points[None], 40)[0].tolist()
    assert chosen[0] == 0
    for step in range(1, 40):
        assert chosen[step] == cdist(points, points[chosen[:step]]).min(axis=1).argmax()


def test_knn_agrees_with_a_kd_tree():
    rng = np.random.default_rng(2)
    query, points = cloud(rng, 50, "random"), cloud(rng, 1000, "random")
    distances, indices = ops.knn(query[None], points[None], 32)
    expected_distances, expected_indices = cKDTree(points).query(query, 32)
    np.testing.assert_array_equal(indices[0], expected_indices)
    np.testing.assert_allclose(distances[0], expected_distances, rtol=1e-5)


def test_knn_in_a_small_cloud_repeats_the_farthest():
    points = torch.tensor([[[3.0, 0, 0], [1, 0, 0]]])
    distances, indices = ops.knn(torch.zeros(1, 1, 3), points, 4)
    assert (distances.tolist(), indices.tolist()) == ([[[1, 3, 3, 3]]], [[[1, 0, 0, 0]]])


def test_a_ball_holds_the_first_points_strictly_within_it():
    points = torch.tensor([[[9.0, 0, 0], [0.4, 0, 0], [0.5, 0, 0], [0.1, 0, 0], [0.0, 0, 0]]])
    query = torch.tensor([[[0.0, 0, 0], [5.0, 0, 0]]])
    assert ops.ball_query(query, points, 0.5, 2).tolist() == [[[1, 3], [0, 0]]]
    assert ops.ball_query(query, points, 0.5, 5)[0, 0].tolist() == [1, 3, 4, 1, 1]


def test_ball_query_agrees_with_a_kd_tree():
    points = cloud(np.random.default_rng(0), 500, "random")
    balls = cKDTree(points).query_ball_point(points[:40], 0.6, return_sorted=True)
    expected = [(ball + ball[:1] * 16)[:16] for ball in balls]
    assert ops.ball_query(points[None, :40], points[None], 0.6, 16)[0].tolist() == expected


@pytest.mark.parametrize("size", [1, 2, 50])
@pytest.mark.parametrize("power", [1, 2])
def test_interpolation_and_its_gradient_are_inverse_distance_weighting(size, power):
    rng = np.random.default_rng(size)
    query, points = cloud(rng, 30, "random"), cloud(rng, size, "random")
    features = torch.rand(size, 5, requires_grad=True)
    distances = cdist(query, points)
    third = np.sort(distances, axis=1)[:, min(2, size - 1), None]
    matrix = np.where(distances <= third, 1 / (distances**power + 1e-8), 0)
    matrix = torch.tensor(matrix / matrix.sum(axis=1, keepdims=True)).float()
    blended = ops.interpolate(query[None], points[None], features[None], squared=power == 2)[0]
    torch.testing.assert_close(blended, matrix @ features)
    torch.testing.assert_close(torch.autograd.grad(blended.sum(), features)[0][:, 0], matrix.sum(0))


def test_feature_neighbors_agree_with_a_kd_tree_also_under_autocast():
    features = torch.tensor(np.random.default_rng(0).normal(size=(2, 60, 9))).float()
    with torch.autocast("cpu", torch.bfloat16):
        found = ops.feature_neighbors(features, 6)
    assert found.tolist() == [cKDTree(each).query(each, 6)[1].tolist() for each in features]
    assert ops.feature_neighbors(features[:1, :2], 3).tolist() == [[[0, 1, 1], [1, 0, 0]]]


def test_chamfer_and_its_gradient_agree_with_the_full_matrix():
    torch.manual_seed(0)
    a, b = torch.randn(3, 40, 3, requires_grad=True), torch.randn(3, 25, 3, requires_grad=True)
    squared = (a[:, :, None] - b[:, None]).square().sum(dim=-1)
    expected = squared.amin(dim=1).mean() + squared.amin(dim=2).mean()
    gradients = torch.autograd.grad(expected, (a, b))
    packed = ops.chamfer_distance(
        a.flatten(0, 1), b.flatten(0, 1), torch.arange(4) * 40, torch.arange(4) * 25
    )
    for actual in (ops.chamfer_distance(a, b), packed):
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(torch.autograd.grad(actual, (a, b)), gradients)


def test_geometry_stays_float32_under_autocast():
    torch.manual_seed(0)
    points, camera = torch.randn(2, 100, 3) / 3, ops.Camera.orbit(30, 30)

    def everything():
        return (
            ops.knn(points, points, 3),
            ops.chamfer_distance(points, points.flip(0)),
            ops.render(points, camera),
        )

    expected = everything()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(everything(), expected, rtol=0, atol=0)


def test_the_cpu_uses_the_kernels_unless_told_otherwise():
    def custom_ops():
        points = torch.rand(1, 20, 3)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            ops.farthest_point_sample(points, 3)
            ops.render(points, ops.Camera.orbit(0, 0), 8)
        return {event.name for event in profile.events() if event.name.startswith("pcssl::")}

    assert custom_ops() >= {"pcssl::farthest_point_sample", "pcssl::knn", "pcssl::rasterize"}
    with ops.use_torch_backend():
        assert custom_ops() == set()


def test_threads_do_not_change_the_result(monkeypatch):
    monkeypatch.setattr(dispatch, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    points = torch.randn(7, 90, 3, generator=torch.Generator().manual_seed(0))
    assert_twins_agree(ops.farthest_point_sample, points, 10)
    assert_twins_agree(ops.knn, points, points, 6)
    assert_twins_agree(ops.render, points / 3, ops.Camera.orbit(0, 0))


def sample_five(clouds):
    return ops.farthest_point_sample(torch.stack(clouds), 5)


def test_kernels_run_in_loader_workers():
    points = torch.randn(4, 50, 3, generator=torch.Generator().manual_seed(0))
    expected = ops.farthest_point_sample(points, 5)
    loader = torch.utils.data.DataLoader(
        points, batch_size=2, num_workers=2, collate_fn=sample_five, timeout=120
    )
    assert torch.cat(list(loader)).equal(expected)


@pytest.mark.parametrize("size", [200, 3000])
def test_values_that_are_not_finite_give_indices_within_the_cloud(size):
    points = torch.randn(2, size, 3, generator=torch.Generator().manual_seed(0))
    points[0, ::3], points[1, ::2] = torch.nan, torch.inf
    for indices in (
        ops.farthest_point_sample(points, 9),
        *(ops.knn_indices(points, points, k) for k in (1, 9)),
        ops.feature_neighbors(points, 9),
    ):
        assert indices.min() >= 0 and indices.max() < size


@pytest.mark.parametrize(
    "call",
    [
        lambda p: ops.farthest_point_sample(p[0], 2),
        lambda p: ops.farthest_point_sample(p, 0),
        lambda p: ops.farthest_point_sample(p, 2, start=5),
        lambda p: ops.farthest_point_sample(p[:, :0], 2),
        lambda p: ops.farthest_point_sample(p[0], 2, offsets=torch.tensor([0, 9])),
        lambda p: ops.knn(p[:1], p, 2),
        lambda p: ops.knn(p[..., :2], p, 2),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(ValueError):
        call(torch.zeros(2, 5, 3))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_the_results_are_the_cpus():
    points = torch.stack([cloud(np.random.default_rng(seed), 300, "ties") for seed in range(3)])
    for op in (lambda p: ops.farthest_point_sample(p, 16), lambda p: ops.knn_indices(p, p, 8)):
        assert op(points.cuda()).cpu().equal(op(points))
    camera = ops.Camera.orbit(33, 21)
    assert (
        ops.render(points.cuda(), camera).cpu() - ops.render(points, camera)
    ).abs().mean() < 1e-3
