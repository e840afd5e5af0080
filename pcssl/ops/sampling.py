"""Farthest point sampling."""

import torch
from torch import Tensor

from .backend import launch, uses_numba
from .packing import pack, pad, squared_distances


def farthest_point_sample(
    points: Tensor, count: int, start: Tensor | int = 0, offsets: Tensor | None = None
) -> Tensor:
    """Choose `count` points of each cloud, each as far as possible from those before it.

    Ties go to the lower index, so a cloud that runs out of distinct points repeats index 0.

    Args:
        points: `[B, N, 3]`, or `[points, 3]` with `offsets` `[B + 1]`.
        start: The first choice, for all clouds or for each (`[B]`), counted within the cloud.

    Returns:
        `[B, count]` indices: within each cloud for dense input, rows of `points` for packed input.
    """
    packed, bounds = pack(points.detach(), offsets)
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    first = torch.as_tensor(start, device=points.device).long().expand(bounds.shape[0] - 1)
    if (
        not (isinstance(start, int) and start == 0)
        and ((first < 0) | (first >= bounds.diff())).any()
    ):
        raise ValueError("start must be the index of a point in each cloud")
    if uses_numba(points):
        chosen = _sample_numba(packed, bounds, first, count)
    else:
        clouds = points.detach().float() if offsets is None else pad(packed, bounds)
        sample = _sample_exported if torch.compiler.is_exporting() else _sample_torch
        chosen = sample(clouds, first, count)
    return chosen if offsets is None else chosen + bounds[:-1, None]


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


@torch.library.custom_op("pcssl::farthest_point_sample", mutates_args=(), device_types="cpu")
def _sample_numba(points: Tensor, offsets: Tensor, start: Tensor, count: int) -> Tensor:
    from .kernels import farthest_points

    chosen = _allocate(points, offsets, start, count)
    launch(farthest_points, len(start), len(points) * count, points, offsets, start, chosen)
    return chosen


def _allocate(points: Tensor, offsets: Tensor, start: Tensor, count: int) -> Tensor:
    return start.new_empty(start.shape[0], count)


_sample_numba.register_fake(_allocate)
