"""A trained PU-Net on a cloud of any size, patch by patch."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from pcssl.checkpoint import Checkpoint
from pcssl.datasets.transforms import CloudTransform, Preprocessing
from pcssl.datasets.transforms.frames import from_z_up, vectors_to_z_up
from pcssl.errors import PcsslError
from pcssl.models.tasks import load_task
from pcssl.ops.filtering.downsampling import farthest_rows
from pcssl.ops.filtering.graphs import nearest
from pcssl.registry import TRANSFORMS
from pcssl.runtime.devices import autocast
from pcssl.structures import PointBatch, PointCloud

from .task import PUNet

_OVERLAP = 3  # a point lies in about so many patches
_POINTS_AT_ONCE = 8192
_MAX_POINTS = 20_000_000


@TRANSFORMS.register_module()
@dataclass
class Upsample(CloudTransform):
    """Upsamples a cloud with a trained PU-Net.

    All output points are new, and take the fields of the nearest input point.

    Args:
        ratio: Number of output points for each input point.
        checkpoint: Path of a PU-Net's checkpoint. It is applied repeatedly if its own ratio is
            lower.
    """

    ratio: float
    checkpoint: str | Path

    def __post_init__(self) -> None:
        if not 1 < self.ratio <= 64:
            raise PcsslError(f"The upsampling ratio must be above 1, up to 64, not {self.ratio!r}.")

    @cached_property
    def _model(self) -> tuple[PUNet, int]:
        """The PU-Net, and the number of input points in the patches that it was trained on."""
        stored = Checkpoint.load(self.checkpoint)
        task = load_task(stored, self.checkpoint, PUNet)
        dense = task.patch_points or Preprocessing(stored.preprocessing).count or 1024
        return task, dense // task.head.ratio

    def check(self) -> None:
        if channels := self._model[0].backbone.channels:
            raise PcsslError(
                f"{self.checkpoint} reads {', '.join(channels)}, and upsampling needs a model of "
                "coordinates alone. Train one without model.backbone.channels."
            )

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        self.check()
        if (count := round(self.ratio * len(cloud))) > _MAX_POINTS:
            raise PcsslError(
                f"Upsampling would give {count:,} points, and the limit is {_MAX_POINTS:,}. Lower "
                "the ratio, or cut the cloud into pieces."
            )
        # Sorted by z, y and x, so that the order of the file does not matter.
        points = self._upsample_once(np.unique(cloud.points[:, ::-1], axis=0)[:, ::-1].copy())
        while len(points) < count:
            points = self._upsample_once(points)
        if len(points) > count:
            points = points[np.sort(farthest_rows(points, count))]
        sources = nearest(points, cloud.points, 1)[1][:, 0]
        order = np.argsort(sources, kind="stable")
        return replace(cloud.select(sources[order]), points=points[order])

    def _upsample_once(self, points: np.ndarray) -> np.ndarray:
        """Cover the cloud with patches, and upsample each point where it is most central."""
        task, size = self._model
        upsampled = np.empty((len(points), task.head.ratio, 3))
        ranks, count = np.full(len(points), size), max(1, _POINTS_AT_ONCE // size)
        while len(uncovered := np.flatnonzero(ranks == size)):
            num_seeds = 1 + _OVERLAP * len(uncovered) // size
            seeds = points[uncovered[farthest_rows(points[uncovered], num_seeds)]]
            patches = nearest(seeds, points, size)[1]
            slots = np.arange(patches.shape[1])
            for chunk in np.split(patches, range(count, len(patches), count)):
                outputs = self._upsample_patches(points[chunk[:, np.resize(slots, size)]])
                for rows, new in zip(chunk, outputs, strict=True):
                    better = slots[slots < ranks[rows]]
                    ranks[rows[better]], upsampled[rows[better]] = better, new[better]
            # More than `size` coincident points never all fit a patch: copy them instead.
            if (ranks[uncovered] == size).all():
                ranks[uncovered], upsampled[uncovered] = 0, points[uncovered, None]
        return upsampled.reshape(-1, 3)

    @torch.no_grad()
    def _upsample_patches(self, patches: np.ndarray) -> np.ndarray:
        """`[B, N, 3]` to `[B, N, ratio, 3]`."""
        task, centers = self._model[0], patches.mean(axis=1, keepdims=True)
        radii = np.linalg.norm(patches - centers, axis=2).max(axis=1)[:, None, None]
        batch = PointBatch.from_dense(torch.tensor((patches - centers) / np.where(radii, radii, 1)))
        with autocast(batch.coords.device, torch.float32):
            dense = task.upsample(from_z_up(batch, task.up_axis))
        upright = vectors_to_z_up(dense.flatten(0, 1), task.up_axis).view_as(dense).numpy()
        restored = upright * radii + centers
        return restored.reshape(len(patches), -1, *patches.shape[1:]).swapaxes(1, 2)
