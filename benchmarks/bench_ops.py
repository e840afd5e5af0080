"""The ops against their peers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree
from timing import OURS, Comparison
from torch import Tensor

from pcssl import ops
from pcssl.ops.points.neighbors import gather


def _each_cloud(work: Callable[..., Any], *clouds: Tensor, threads: int | None = None) -> list[Any]:
    """These peers take one cloud at a time, so threads share the clouds."""
    arguments = list(zip(*(batch.numpy() for batch in clouds), strict=True))
    threads = threads or torch.get_num_threads()
    if threads == 1 or len(arguments) == 1:
        return [work(*arrays) for arrays in arguments]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda arrays: work(*arrays), arguments))


def _in_pytorch(op: Callable[..., Any], *arguments: Any) -> Any:
    with ops.use_torch_backend():
        return op(*arguments)


def sampling(points: Tensor, count: int, goal: float) -> Comparison:
    ours = partial(ops.farthest_point_sample, points, count)
    if points.is_cuda:
        reference = partial(_in_pytorch, ops.farthest_point_sample, points, count)
        assert ours().equal(reference())
        return Comparison({OURS: ours, "PyTorch loop": reference}, None)

    import fpsample

    large = points.shape[1] > 100_000
    modes = {
        f"fpsample, buckets of height {height}": partial(
            fpsample.bucket_fps_kdline_sampling, n_samples=count, h=height, start_idx=0
        )
        for height in (range(7, 12) if large else range(1, 8))
    }
    if not large:  # where they would take minutes
        modes["fpsample, k-d tree"] = partial(fpsample.bucket_fps_kdtree_sampling, n_samples=count)
    if count <= 64:
        modes["fpsample, plain"] = partial(fpsample.fps_sampling, n_samples=count, start_idx=0)
    # fpsample's buckets choose their own first point. From there on, only ties may differ.
    for mode in modes.values():
        theirs = torch.from_numpy(mode(points[0].numpy()).astype(np.int64))
        our_indices = ops.farthest_point_sample(points[:1], count, theirs[:1])[0]
        gaps = [ops.knn(points[:1], points[:1, rows], 1)[0].max() for rows in (our_indices, theirs)]
        torch.testing.assert_close(*gaps, rtol=0.02, atol=0)
    checked = min(count, 200)
    assert ours()[:1, :checked].equal(_in_pytorch(ops.farthest_point_sample, points[:1], checked))
    # Threads make fpsample slower.
    peers = {name: partial(_each_cloud, mode, points, threads=1) for name, mode in modes.items()}
    return Comparison({OURS: ours, **peers}, goal)


def neighbors(query: Tensor, points: Tensor, k: int, goal: float) -> Comparison:
    def by_tree(queries: np.ndarray, cloud: np.ndarray, **options: bool) -> np.ndarray:
        workers = torch.get_num_threads() if len(points) == 1 else 1
        return cKDTree(cloud, **options).query(queries, k, workers=workers)[0]

    implementations: dict[str, Callable[[], Any]] = {OURS: lambda: ops.knn(query, points, k)[0]}
    if not points.is_cuda:
        quick = partial(by_tree, balanced_tree=False, compact_nodes=False)
        implementations["cKDTree"] = partial(_each_cloud, by_tree, query, points)
        implementations["cKDTree, unbalanced"] = partial(_each_cloud, quick, query, points)
    if query.shape[1] * points.shape[1] < 1e8:
        implementations["cdist, topk"] = lambda: (
            torch.cdist(query, points).topk(k, largest=False).values
        )
    results = {name: implementation() for name, implementation in implementations.items()}
    for name, distances in results.items():
        dense = distances if isinstance(distances, Tensor) else torch.tensor(np.array(distances))
        tolerance = 2e-3 if name.startswith("cdist") else 1e-5  # which goes by a matrix product
        torch.testing.assert_close(dense.float(), results[OURS], atol=tolerance, rtol=1e-5)
    return Comparison(implementations, None if points.is_cuda else goal)


def chamfer(first: Tensor, second: Tensor, goal: float) -> Comparison:
    a, b = first.clone().requires_grad_(), second.clone().requires_grad_()

    def by_matrix() -> Tensor:
        with torch.no_grad():
            distances = torch.cdist(a, b)
            there, back = distances.argmin(dim=2), distances.argmin(dim=1)
        gaps = (a - gather(b, there), b - gather(a, back))
        return torch.stack([gap.square().sum(dim=2).mean() for gap in gaps]).sum()

    def with_gradients(loss: Callable[[], Tensor]) -> tuple[Tensor, ...]:
        return (value := loss()), *torch.autograd.grad(value, (a, b))

    ours, peer = (
        partial(with_gradients, loss) for loss in (partial(ops.chamfer_distance, a, b), by_matrix)
    )
    for our_value, theirs in zip(ours(), peer(), strict=True):
        assert (our_value - theirs).norm() < 0.01 * theirs.norm()  # cdist confuses near ties
    return Comparison({OURS: ours, "cdist, gather": peer}, None if a.is_cuda else goal)
