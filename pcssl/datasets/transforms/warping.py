"""PointWOLF (Kim et al., 2021): a smooth, random deformation of an object."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from pcssl import ops
from pcssl.errors import require_at_least, require_count, require_positive
from pcssl.registry import TRANSFORMS
from pcssl.runtime.devices import autocast
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .augmentations import Augmentation, Renormalize, displaced, euler_rotations


@TRANSFORMS.register_module()
@dataclass
class PointWOLF(Augmentation):
    """Turn, stretch and shift a cloud about each of a few anchors, and blend the results.

    The cloud must lie in the unit ball, and is centred and fitted to it again. Each of the three
    changes is made at half of the anchors.

    Args:
        anchors: Their number. They are chosen by farthest point sampling.
        sigma: The width of the Gaussian by which an anchor's weight falls with distance.
        degrees: The largest turn about each axis.
        stretch: The largest factor along an axis.
        shift: The largest offset along an axis.
    """

    changes_size = True

    anchors: int = 4
    sigma: float = 0.5
    degrees: float = 10.0
    stretch: float = 3.0
    shift: float = 0.25

    def __post_init__(self) -> None:
        require_count("anchors", self.anchors)
        require_positive(sigma=self.sigma)
        require_at_least(1, stretch=self.stretch)

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        with autocast(batch.coords.device, torch.float32):
            return Renormalize()(self._warped(batch, generator), generator)

    def _warped(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        start = generator.integers(0, batch.sizes)
        rows = ops.farthest_point_sample(batch.coords, self.anchors, start, offsets=batch.bounds)
        draws = batch.coords[rows], *self._draw_maps(generator), _some_axes(generator, 1)
        values = batch.coords
        if "normal" in batch.channels:
            values = torch.cat([values, batch.channels["normal"]], dim=1)
        if batch.is_dense:
            values = self._blend(values.unflatten(0, (len(batch), -1)), *draws).flatten(0, 1)
        else:
            clouds = zip(values.split(batch.sizes), *draws, strict=True)
            values = torch.cat(
                [self._blend(*(part[None] for part in cloud))[0] for cloud in clouds]
            )
        warped = displaced(batch, values[:, :3] - batch.coords)
        if "normal" in batch.channels:
            warped = replace(warped, channels={**batch.channels, "normal": values[:, 3:]})
        return warped

    def _blend(
        self, values: Tensor, anchors: Tensor, maps: Tensor, shifts: Tensor, axes: Tensor
    ) -> Tensor:
        """Warp `[B, N, 3]` points, or `[B, N, 6]` with normals. Distances count along `axes`."""
        points = values[..., :3].mT
        # Of the squared distance, the point's own square is the same for every anchor.
        slopes = anchors * axes / self.sigma**2
        weights = (slopes @ points - (slopes * anchors).sum(2, keepdim=True) / 2).softmax(dim=1)
        origins = (anchors + shifts)[..., None] - maps @ anchors[..., None]
        images = (maps.flatten(1, 2) @ points).unflatten(1, (-1, 3)) + origins  # [B, anchors, 3, N]
        warped = (weights[:, :, None] * images).sum(dim=1)
        if values.shape[2] == 3:
            return warped.mT
        pulls = weights[:, :, None] * (images - warped[:, None])
        jacobians = torch.einsum("ban,baij->bnij", weights, maps)
        jacobians += torch.einsum("bain,baj->bnij", pulls, slopes)
        # The cofactors are the inverse transpose up to a factor, and exist where the surface folds.
        cofactors = torch.linalg.cross(jacobians.roll(-1, 2), jacobians.roll(1, 2))
        normals = (cofactors * values[:, :, None, 3:]).sum(dim=3)
        return torch.cat([warped.mT, functional.normalize(normals, dim=2)], dim=2)

    def _draw_maps(self, generator: BatchGenerator) -> tuple[Tensor, Tensor]:
        """`[B, anchors, 3, 3]` matrices, and `[B, anchors, 3]` shifts."""
        count, limit = self.anchors, math.radians(self.degrees)
        turns, stretches, shifts = (generator.uniform(0, 1, 3, count, 1) < 0.5).unbind(dim=1)
        axes = _some_axes(generator, count)
        angles = generator.uniform(-limit, limit, count, 3) * turns
        factors = 1 + generator.uniform(0, self.stretch - 1, count, 3) * stretches * axes
        rotations = euler_rotations(angles.flatten(0, 1)).unflatten(0, (-1, count))
        offsets = generator.uniform(-self.shift, self.shift, count, 3) * shifts * axes
        return factors[..., None] * rotations, offsets


def _some_axes(generator: BatchGenerator, count: int) -> Tensor:
    """`[B, count, 3]` masks, each of one of the seven sets of axes that are not empty."""
    sets = generator.uniform(1, 8, count, 1).long().clamp(max=7)
    return (sets >> torch.arange(3, device=sets.device)) & 1
