"""Turning between a frame in which y is up and pcssl's, in which z is."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.structures import PointBatch, PointCloud


def check_up_axis(up_axis: str) -> str:
    if up_axis not in ("y", "z"):
        raise PcsslError(f"up_axis must be 'y' or 'z', not {up_axis!r}.")
    return up_axis


def to_z_up(points: np.ndarray, up_axis: str) -> np.ndarray:
    """From y up, (x, y, z) becomes (x, -z, y)."""
    return points if up_axis == "z" else points[:, [0, 2, 1]] * np.array([1, -1, 1], np.int8)


def cloud_to_z_up(cloud: PointCloud, up_axis: str) -> PointCloud:
    if up_axis == "z":
        return cloud
    fields = {
        name: to_z_up(values, up_axis) if name == "normal" else values
        for name, values in cloud.fields.items()
    }
    return replace(cloud, points=to_z_up(cloud.points, up_axis), fields=fields)


def from_z_up(batch: PointBatch, up_axis: str) -> PointBatch:
    """For y up, (x, y, z) becomes (x, z, -y)."""
    if up_axis == "z":
        return batch

    def turn(vectors: Tensor) -> Tensor:
        x, y, z = vectors.unbind(dim=1)
        return torch.stack([x, z, -y], dim=1)

    channels = {
        name: turn(values) if name == "normal" else values
        for name, values in batch.channels.items()
    }
    return replace(batch, coords=turn(batch.coords), channels=channels)
