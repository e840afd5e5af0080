"""Conversions between y-up coordinates and pcssl's z-up coordinates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcssl.errors import require_choice
from pcssl.runtime.spill import by_chunks
from pcssl.structures import Boxes, PointBatch, PointCloud


def check_up_axis(up_axis: str) -> str:
    require_choice("up_axis", up_axis, ("y", "z"))
    return up_axis


def turned_cloud(cloud: PointCloud, rotation: np.ndarray) -> PointCloud:
    """Rotate a cloud and its normals about its mean: `points @ rotation`."""
    center = cloud.points.mean(axis=0)
    fields = _map_normals(cloud.fields, lambda normals: normals @ rotation)
    return replace(cloud, points=(cloud.points - center) @ rotation + center, fields=fields)


def to_z_up(points: np.ndarray, up_axis: str) -> np.ndarray:
    """From y up, (x, y, z) becomes (x, -z, y)."""
    if up_axis == "z":
        return points
    return by_chunks(lambda part: part[:, [0, 2, 1]] * np.array([1, -1, 1], np.int8), points)


def cloud_to_z_up(cloud: PointCloud, up_axis: str) -> PointCloud:
    if up_axis == "z":
        return cloud
    fields = _map_normals(cloud.fields, lambda normals: to_z_up(normals, up_axis))
    boxes = None if cloud.boxes is None else boxes_to_z_up(cloud.boxes, up_axis)
    return replace(cloud, points=to_z_up(cloud.points, up_axis), fields=fields, boxes=boxes)


def cloud_from_z_up(cloud: PointCloud, up_axis: str) -> PointCloud:
    """The inverse of `cloud_to_z_up`, as three more quarter turns."""
    return reduce(cloud_to_z_up, [up_axis] * 3, cloud)


def boxes_to_z_up(boxes: Boxes, up_axis: str) -> Boxes:
    """Height and yaw refer to the up axis, so only the centres change."""
    return boxes.changed(vectors_to_z_up(boxes.centers, up_axis))


def vectors_to_z_up(vectors: Tensor, up_axis: str) -> Tensor:
    x, y, z = vectors.unbind(dim=1)
    return vectors if up_axis == "z" else torch.stack([x, -z, y], dim=1)


def vectors_from_z_up(vectors: Tensor, up_axis: str) -> Tensor:
    x, y, z = vectors.unbind(dim=1)
    return vectors if up_axis == "z" else torch.stack([x, z, -y], dim=1)


def from_z_up(batch: PointBatch, up_axis: str) -> PointBatch:
    """For y up, (x, y, z) becomes (x, z, -y)."""
    if up_axis == "z":
        return batch
    channels = _map_normals(batch.channels, lambda normals: vectors_from_z_up(normals, up_axis))
    return replace(batch, coords=vectors_from_z_up(batch.coords, up_axis), channels=channels)


def batch_to_z_up(batch: PointBatch, up_axis: str) -> PointBatch:
    """The inverse of `from_z_up`."""
    channels = _map_normals(batch.channels, lambda normals: vectors_to_z_up(normals, up_axis))
    return replace(batch, coords=vectors_to_z_up(batch.coords, up_axis), channels=channels)


def _map_normals(fields: Mapping[str, Any], rotate: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: rotate(values) if name == "normal" else values for name, values in fields.items()}
