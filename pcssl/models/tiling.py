"""Running a network over a scene of any size."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pcssl.datasets.transforms.windows import SceneWindow, Tile
from pcssl.runtime.devices import autocast
from pcssl.structures import INSTANCES, POINT_LABELS, PointBatch, PointCloud

Model = Callable[[PointBatch], Tensor]


def over_tiles(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> Iterator[tuple[Tile, Tensor]]:
    """Each tile with the model's float32 output, on the CPU. The model sees no labels."""
    fields = {k: v for k, v in cloud.fields.items() if k not in (POINT_LABELS, INSTANCES)}
    for tile in window.tiles(replace(cloud, fields=fields, boxes=None)):
        with torch.no_grad(), autocast(device, torch.float32):
            output = model(PointBatch.from_clouds([tile.cloud]).to(device)).cpu()
        yield tile, output


def at_points(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> np.ndarray:
    """`[len(cloud), ...]`, from a model that gives a row for each point."""
    whole = np.empty(0)
    for tile, output in over_tiles(model, cloud, window, device):
        values = output.numpy()
        if not whole.size:
            whole = np.empty((len(cloud), *values.shape[1:]), values.dtype)
        whole[tile.rows] = values[tile.places]
    return whole


def mean_over_tiles(
    model: Model, cloud: PointCloud, window: SceneWindow, device: torch.device
) -> Tensor:
    """The mean of a model's one row for each tile, weighted by the tiles' numbers of points."""
    tiles = over_tiles(model, cloud, window, device)
    return torch.stack([out[0] * (len(tile.rows) / len(cloud)) for tile, out in tiles]).sum(dim=0)
