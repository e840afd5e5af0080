"""Running a network over a scene of any size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, repeat, takewhile

import numpy as np
import torch
from torch import Tensor

from pcssl.datasets.transforms.windows import SceneWindow, Tile
from pcssl.runtime import spill
from pcssl.runtime.devices import autocast
from pcssl.runtime.progress import track
from pcssl.runtime.workers import in_threads
from pcssl.structures import INSTANCES, POINT_LABELS, PointBatch, PointCloud

Model = Callable[[PointBatch], Tensor]
# Tiles are gathered into batches of at least so many points.
_POINTS_AT_ONCE = {"cuda": 300_000, "cpu": 30_000}


def over_tiles(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> Iterator[tuple[Tile, Tensor]]:
    """Each tile with the model's float32 output, on the CPU. The model sees no labels."""
    for tile in _tiles(cloud, window):
        yield tile, _output(model, _input(tile, device))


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

    def run(tiles: list[Tile]) -> list[tuple[Tile, np.ndarray]]:
        batch = PointBatch.join([_input(tile, device) for tile in tiles])
        outputs = _output(model, batch).split(batch.sizes)
        return [(tile, output.numpy()) for tile, output in zip(tiles, outputs, strict=True)]

    batches = _in_batches(_tiles(cloud, window), _points_at_once(device))
    if device.type != "cpu":  # another thread cuts ahead, and this one keeps the current device
        ahead = in_threads(lambda rest: next(rest, []), repeat(batches), most=1)
        return chain.from_iterable(map(run, takewhile(bool, ahead)))
    if window.tiles_at_once == 1:
        return chain.from_iterable(map(run, batches))
    return chain.from_iterable(in_threads(run, batches, window.tiles_at_once))


def _points_at_once(device: torch.device) -> int:
    return _POINTS_AT_ONCE.get(device.type, 1)


def _in_batches(tiles: Iterable[Tile], least_points: int) -> Iterator[list[Tile]]:
    batch, count = [], 0
    for tile in tiles:
        batch.append(tile)
        if (count := count + len(tile.cloud)) >= least_points:
            yield batch
            batch, count = [], 0
    if batch:
        yield batch


def _tiles(cloud: PointCloud, window: SceneWindow) -> Iterator[Tile]:
    fields = {k: v for k, v in cloud.fields.items() if k not in (POINT_LABELS, INSTANCES)}
    return window.tiles(replace(cloud, fields=fields, boxes=None))


def _input(tile: Tile, device: torch.device) -> PointBatch:
    return PointBatch.from_clouds([tile.cloud]).to(device)


def _output(model: Model, batch: PointBatch) -> Tensor:
    with torch.no_grad(), autocast(batch.coords.device, torch.float32):
        return model(batch).cpu()


def at_points(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> np.ndarray:
    """`[len(cloud), ...]`, from a model that gives a row for each point."""
    whole, tiles = np.empty(0), points_of_tiles(model, cloud, window, device)
    if len(cloud) > spill.MOST_ROWS:
        first = next(tiles)  # which waits for the whole scan's ground, and says nothing of the pace
        rest = len(cloud) - len(first[0].rows)
        tiles = chain([first], track(tiles, "points", rest, lambda pair: len(pair[0].rows)))
    for tile, values in tiles:
        if not whole.size:
            whole = spill.allocate((len(cloud), *values.shape[1:]), values.dtype)
        whole[tile.rows] = values
        spill.release()
    return whole


def mean_over_tiles(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> Tensor:
    """The mean of a model's one row for each tile, weighted by the tiles' numbers of points."""
    tiles = over_tiles(model, cloud, window, device)
    return torch.stack([out[0] * (len(tile.rows) / len(cloud)) for tile, out in tiles]).sum(dim=0)
