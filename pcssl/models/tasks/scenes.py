"""What the tasks on scenes share."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from pcssl import ops
from pcssl.datasets import PointDataset
from pcssl.errors import PcsslError
from pcssl.models.backbones import VoxelBackbone
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import BackboneOutput, PointBatch

from .base import Task

# The channel in which a view keeps its points' coordinates from before augmentation.
ORIGIN = "origin"


def with_origins(batch: PointBatch) -> PointBatch:
    """The batch with a copy of its coordinates as the channel `ORIGIN`."""
    return replace(batch, channels={**batch.channels, ORIGIN: batch.coords})


class SceneTask(Task):
    """A task on views of scenes, which remember where each point lay.

    Args:
        merging: The probability that a batch's scenes pass the backbone overlaid in pairs, as in
            Mix3D (Nekrasov et al., 2021).
    """

    needs: ClassVar[tuple[str, ...]] = ("voxels",)
    backbone: VoxelBackbone

    def __init__(self, merging: float = 0.0, **inherited: Any) -> None:
        super().__init__(**inherited)
        if self.up_axis != "z":
            raise PcsslError("In scenes, z is up. Remove model.up_axis, and pass --up-axis.")
        if not 0 <= merging <= 1:
            raise PcsslError(f"model.merging must be a probability, not {merging!r}.")
        self.merging, self.together = merging, 2 if merging else 1

    def check_data(self, dataset: PointDataset) -> None:
        dataset.require_voxel_size(self.backbone.voxel_size)

    def merged(self, view: PointBatch, generator: BatchGenerator) -> PointBatch:
        """For the backbone. The points keep their order."""
        if not self.merging or generator.shared.random() >= self.merging:
            return view
        sizes = tuple(sum(view.sizes[first : first + 2]) for first in range(0, len(view), 2))
        return PointBatch(view.coords, sizes, view.channels)

    def view(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        """`augment`, with the channel `ORIGIN`."""
        return self.augment(with_origins(batch), generator)


class View(NamedTuple):
    batch: PointBatch
    features: Tensor  # [voxels, width]
    point_map: Tensor

    @classmethod
    def of(cls, batch: PointBatch, output: BackboneOutput) -> "View":
        assert output.point_map is not None
        return cls(batch, output.levels[0].features, output.point_map)


def matches(
    first: View, second: View, generator: BatchGenerator, radius: float, most: int, among: int = 1
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each scene: the features of at `most` so many matches in both views, and their origins.

    A voxel of the first view has one match or none: for one of its points, a random one of the
    `among` nearest that lay within `radius` before augmentation.
    """
    scenes = [
        zip(*(values.split(view.batch.sizes) for values in parts), strict=True)
        for view in (first, second)
        for parts in [(view.batch.channels[ORIGIN], view.point_map)]
    ]
    for (origins, voxels), (others, other_voxels), rng in zip(
        *scenes, generator.samples, strict=True
    ):
        order = send(rng.permutation(len(voxels)), voxels.device)
        sorted_voxels, places = voxels[order].sort(stable=True)
        is_first = sorted_voxels.diff(prepend=voxels.new_full((1,), -1)) > 0
        # Not all can be matched, since the views only overlap.
        asked = order[places[is_first].sort().values[: 8 * most]]
        (distances,), (nearest,) = ops.knn(origins[asked][None], others[None], among)
        in_reach = (distances <= radius).sum(dim=1)
        choice = (send(rng.random(len(asked)), in_reach.device) * in_reach).long()
        rows = in_reach.nonzero()[:most, 0]
        partners = other_voxels[nearest[rows, choice[rows]]]
        yield (
            first.features.index_select(0, voxels[asked[rows]]),
            second.features.index_select(0, partners),
            origins[asked[rows]],
        )


def mean_of(losses: Iterable[Tensor]) -> Tensor:
    """Every scene weighs the same, so that ranks and accumulation do not change the gradient."""
    return torch.stack(list(losses)).mean()
