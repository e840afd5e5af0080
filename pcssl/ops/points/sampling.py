"""Farthest point sampling."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..kernels.dispatch import kernel_op, launch, uses_kernels
from ..kernels.self_check import kernel_is_verified, probe_clouds
from .packing import Offsets, pack, pad, squared_distances


def farthest_point_sample(
    points: Tensor, count: int, start: Tensor | int = 0, offsets: Offsets | None = None
) -> Tensor:
    """Choose `count` points of each cloud, each as far as possible from those before it.

    Ties go to the lower index, so a cloud that runs out of distinct points repeats index 0.

    Args:
        points: `[B, N, 3]`, or `[points, 3]` with `offsets` `[B + 1]`.
        start: The first choice, for all clouds or for each (`[B]`), counted within the cloud.

    Returns:
        `[B, count]` indices: within each cloud for dense input, rows of `points` for packed input.
    """
    packed, bounds, longest = pack(points.detach(), offsets)
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    if isinstance(start, int):
        first = bounds.new_full((bounds.shape[0] - 1,), start)
    else:
        first = start.to(bounds).expand(bounds.shape[0] - 1)
    if uses_kernels(points):
        chosen = _sample(packed, bounds, first, count, longest)
    else:
        if not torch.compiler.is_exporting():
            _check_start(bounds, first)
        clouds = points.detach().float() if offsets is None else pad(packed, bounds)
        sample = _sample_exported if torch.compiler.is_exporting() else _sample_torch
        chosen = sample(clouds, first, count)
    return chosen if offsets is None else chosen + bounds[:-1, None]


def _check_start(offsets: Tensor, start: Tensor) -> None:
    message = "start must be the index of a point in each cloud"
    if start.device.type != "cpu":  # asking would wait for the device
        torch._assert_async(((start >= 0) & (start < offsets.diff())).all(), message)
        return
    spans = zip(start.tolist(), pairwise(offsets.tolist()), strict=True)
    if not all(0 <= index < end - first for index, (first, end) in spans):
        raise ValueError(message)


def _sample_torch(clouds: Tensor, start: Tensor, count: int) -> Tensor:
    to_chosen = torch.full_like(clouds[..., 0], torch.inf)
    chosen = [start]
    for _ in range(count - 1):
        latest = clouds.take_along_dim(chosen[-1][:, None, None], dim=1)
        to_chosen = to_chosen.minimum(squared_distances(latest, clouds)[:, 0])
        chosen.append(to_chosen.argmax(dim=1))
    return torch.stack(chosen, dim=1)


# One node, which becomes a loop in ONNX. Traced step by step, each would take seconds to export.
_sample_exported = torch.library.custom_op(
    "pcssl::farthest_point_loop", _sample_torch, mutates_args=()
)
_sample_exported.register_fake(lambda clouds, start, count: start.new_empty(start.shape[0], count))


@kernel_op("farthest_point_sample")
def _sample(points: Tensor, offsets: Tensor, start: Tensor, count: int, longest: int) -> Tensor:
    from ..kernels.numba_spatial import farthest_points

    _check_start(offsets, start)
    chosen = _allocate(points, offsets, start, count, longest)
    launch(farthest_points, len(start), 64 * len(points), points, offsets, start, chosen)
    return chosen


def _sample_triton(
    points: Tensor, offsets: Tensor, start: Tensor, count: int, longest: int
) -> Tensor:
    def size() -> int:
        from ..kernels.triton_kernels import sampling_size

        return sampling_size(longest)

    def kernel(*arguments: Any) -> Tensor:
        from ..kernels.triton_kernels import farthest_points

        return farthest_points(*arguments)

    def agrees() -> bool:
        clouds, bounds = probe_clouds([size(), size() - 5, 3], points.device)
        first = bounds.diff() - 1
        expected = _sample_torch(pad(clouds, bounds), first, 8)
        return kernel(clouds, bounds, first, 8, size()).equal(expected)

    _check_start(offsets, start)
    if kernel_is_verified("farthest_point_sample", size, points.device, agrees):
        return kernel(points, offsets, start, count, longest)
    return _sample_torch(pad(points, offsets), start, count)


@torch.library.register_fake(_sample)
def _allocate(points: Tensor, offsets: Tensor, start: Tensor, count: int, longest: int) -> Tensor:
    return start.new_empty(start.shape[0], count)


torch.library.register_kernel(_sample, "cuda", _sample_triton)
