"""Counts of right and wrong points in spatial blocks, which the verdict resamples."""

import math

import numpy as np

from pcssl.datasets.transforms.windows import usual_bounds

_WANTED_BLOCKS = 64
# Neighbouring points are wrong together, as on one roof, so smaller blocks are not independent.
_SMALLEST_SIDE = 32  # in voxels


def spatial_blocks(xy: np.ndarray, voxel_size: float, scenes: int) -> list[np.ndarray]:
    """The indices of each block's points, in one of so many `scenes`.

    The longer side is halved until the scenes have 64 blocks between them, or the halves would be
    under 32 voxels long.
    """
    blocks = [np.arange(len(xy))] if len(xy) else []
    for _ in range(math.ceil(math.log2(_WANTED_BLOCKS / scenes))):
        blocks = [half for rows in blocks for half in _halves(xy, rows, voxel_size)]
    return blocks


def _halves(xy: np.ndarray, rows: np.ndarray, voxel_size: float) -> list[np.ndarray]:
    low, high = usual_bounds(xy[rows])
    axis = (high - low).argmax()
    if (high - low)[axis] < 2 * _SMALLEST_SIDE * voxel_size:
        return [rows]
    is_lower = xy[rows, axis] < (low + high)[axis] / 2
    return [rows[is_lower], rows[~is_lower]]


def block_counts(confusion: np.ndarray) -> list[list[int]]:
    """`[3, classes]`: the right, the true and the predicted points, which is all that IoU needs."""
    return np.stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)]).tolist()


def miou_of_counts(counts: np.ndarray) -> np.ndarray:
    """`[..., 3, classes]` to `[...]`, over the classes that have true points."""
    right, true, predicted = np.moveaxis(counts, -2, 0)
    ious = right / (true + predicted - right).clip(min=1)
    return 100 * ious.sum(axis=-1) / (true > 0).sum(axis=-1)
