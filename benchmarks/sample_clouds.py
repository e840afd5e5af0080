"""The clouds that are timed: real ones from DATA, or generated ones for those that it lacks."""

from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pcssl import io
from pcssl.datasets import ArrayDataset, PointDataset, ProceduralRooms, ProceduralShapes
from pcssl.datasets.transforms import NormalizeToUnitBall, SampleSurface
from pcssl.runtime.devices import default_device
from pcssl.structures.point_batch import bounds_of


def _files(data: Path | None, pattern: str) -> list[Path]:
    paths = sorted(data.glob(pattern)) if data else []
    if not paths:
        print(f"Generated clouds stand in for {pattern}")
    return paths


def stacked(clouds: list[np.ndarray]) -> Tensor:
    return torch.tensor(np.stack(clouds)).float().to(default_device())


def objects(data: Path | None) -> PointDataset:
    folders = _files(data, "modelnet40")
    return ArrayDataset(folders[0]) if folders else ProceduralShapes(num_points=1024)


def surfaces(data: Path | None, points: int, seed: int = 0) -> Tensor:
    """`[32, points, 3]`, drawn from meshes."""
    rng = np.random.default_rng(seed)
    clouds = [
        NormalizeToUnitBall()(SampleSurface(points)(io.read(path), rng), rng)
        for path in _files(data, "layouts/ModelNet*/*/*/*.off")[:32]
    ] or [ProceduralShapes(num_points=points).read(32 * seed + row) for row in range(32)]
    return stacked([cloud.points for cloud in clouds])


def street(data: Path | None, points: int) -> Tensor:
    """`[1, points, 3]`: lidar scans in a row, as along a drive."""
    scans = [io.read(path).points for path in _files(data, "layouts/kitti/*/velodyne/*.bin")]
    scans = scans or [20 * ProceduralShapes(num_points=100_000).read(row).points for row in (0, 1)]
    count = points // min(map(len, scans)) + 1
    placed = [scans[step % len(scans)] + np.array([20 * step, 0, 0]) for step in range(count)]
    return stacked([np.concatenate(placed)[:points]])


def rooms(data: Path | None, count: int) -> tuple[Tensor, list[int]]:
    """Packed points with their offsets. Each room's lowest corner is at the origin."""
    paths = _files(data, "layouts/scannet/*/*_vert.npy")
    clouds = [np.load(path)[:, :3] for path in islice(cycle(paths), count)] or [
        ProceduralRooms(num_points=50_000).read(row).points for row in range(count)
    ]
    packed = np.concatenate([cloud - cloud.min(axis=0) for cloud in clouds])
    return stacked([packed])[0], bounds_of(list(map(len, clouds)))
