"""Running a network over a scene of any size."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pcssl.datasets.transforms.windows import SceneWindow, Tile
from pcssl.runtime.devices import autocast
from pcssl.runtime.workers import in_threads
from pcssl.structures import INSTANCES, POINT_LABELS, PointBatch, PointCloud

Model = Callable[[PointBatch], Tensor]
# On a GPU, tiles are gathered into batches of at least so many points.
_POINTS_AT_ONCE = 300_000


def over_tiles(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> Iterator[tuple[Tile, Tensor]]:
    """Each tile with the model's float32 output, on the CPU. The model sees no labels."""
    for tile, batch in _inputs(cloud, window):
        yield tile, _output(model, batch.to(device))


def points_of_tiles(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> Iterator[tuple[Tile, np.ndarray]]:
    """Each tile with the values at its `rows`, from a model that gives a row for each point."""
    for tile, values in outputs_of_tiles(model, cloud, window, device):
        yield tile, values[tile.places]


def outputs_of_tiles(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> Iterator[tuple[Tile, np.ndarray]]:
    """The same with a row for each point of the tile's thinned `cloud`."""
    inputs = _inputs(cloud, window)
    while True:
        tiles, batches, count = [], [], 0
        for tile, batch in inputs:
            tiles.append(tile)
            batches.append(batch.to(device))
            if (count := count + len(tile.cloud)) >= _points_at_once(device):
                break
        if not tiles:
            return
        joined = PointBatch.join(batches)
        del batches
        for tile, output in zip(tiles, _output(model, joined).split(joined.sizes), strict=True):
            yield tile, output.numpy()


def _points_at_once(device: torch.device) -> int:
    return _POINTS_AT_ONCE if device.type == "cuda" else 1


def _inputs(cloud: PointCloud, window: SceneWindow) -> Iterator[tuple[Tile, PointBatch]]:
    fields = {k: v for k, v in cloud.fields.items() if k not in (POINT_LABELS, INSTANCES)}
    tiles = window.tiles(replace(cloud, fields=fields, boxes=None))
    return in_threads(lambda tile: (tile, PointBatch.from_clouds([tile.cloud])), tiles)


def _output(model: Model, batch: PointBatch) -> Tensor:
    with torch.no_grad(), autocast(batch.coords.device, torch.float32):
        return model(batch).cpu()


def at_points(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> np.ndarray:
    """`[len(cloud), ...]`, from a model that gives a row for each point."""
    whole = np.empty(0)
    for tile, values in points_of_tiles(model, cloud, window, device):
        if not whole.size:
            whole = np.empty((len(cloud), *values.shape[1:]), values.dtype)
        whole[tile.rows] = values
    return whole


def mean_over_tiles(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> Tensor:
    """The mean of a model's one row for each tile, weighted by the tiles' numbers of points."""
    tiles = over_tiles(model, cloud, window, device)
    return torch.stack([out[0] * (len(tile.rows) / len(cloud)) for tile, out in tiles]).sum(dim=0)
