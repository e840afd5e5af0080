"""Scores of generated clouds against real ones."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from pcssl import ops
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset
from pcssl.datasets.loading import collate
from pcssl.datasets.subsets import limited
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.errors import require_positive
from pcssl.evaluation import ProbeProtocol, ScoreKind, Scores
from pcssl.models.tasks import load_task
from pcssl.registry import PROTOCOLS
from pcssl.runtime.collectives import gather_shards, shard
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import BatchGenerator

from .gan import LatentGAN


def mmd_and_coverage(generated: Tensor, real: Tensor) -> tuple[float, float]:
    """Minimum matching distance (MMD) and coverage of `[A, N, 3]` against `[B, M, 3]` clouds.

    MMD is the mean Chamfer distance from a real cloud to the nearest generated one. Coverage is the
    fraction of real clouds that are the nearest of some generated one.
    """
    rows, indices = [], shard(range(len(generated)))
    for index in track(indices, "comparing clouds", len(indices)):
        cloud = generated[index].expand(len(real), -1, -1)
        to_real = ops.knn(cloud, real, 1)[0].square().mean(dim=(1, 2))
        to_generated = ops.knn(real, cloud, 1)[0].square().mean(dim=(1, 2))
        rows.append((to_real + to_generated).cpu())
    distances = torch.stack(gather_shards(rows))
    return float(distances.amin(dim=0).mean()), len(distances.argmin(dim=1).unique()) / len(real)


@PROTOCOLS.register_module()
class GenerationProtocol(ProbeProtocol):
    """The probes, and the MMD and coverage of generated clouds.

    As a reference, the same number of training clouds is scored in place of the generated ones.

    Args:
        clouds: Number of real clouds from the scored split.
        multiple: Number of generated clouds for each real one.
    """

    kinds: ClassVar[Mapping[str, ScoreKind]] = {"MMD_x1000": ScoreKind(higher_is_better=False)}

    def __init__(self, clouds: int = 100, multiple: int = 3, **inherited: Any) -> None:
        super().__init__(**inherited)
        require_positive(clouds=clouds, multiple=multiple)
        self.clouds, self.multiple = clouds, multiple

    @torch.no_grad()
    def score(self, checkpoint: Checkpoint, source: str) -> Scores:
        scores, device = super().score(checkpoint, source), default_device()
        if self.test is None:
            return scores
        task = load_task(checkpoint, source, LatentGAN).to(device)

        def clouds(dataset: PointDataset, count: int) -> Tensor:
            subset = limited(dataset, count)
            batch = collate([subset[index] for index in range(len(subset))])
            return from_z_up(batch.to(device), task.up_axis).dense()

        real = clouds(self.test, self.clouds)
        training = clouds(self.train, self.multiple * len(real))
        noise = BatchGenerator(0, range(len(training)), device=device).normal(task.noise_width)
        for prefix, generated in (("", task.generate(noise)), ("training_set/", training)):
            mmd, coverage = mmd_and_coverage(generated, real)
            scores.metrics[f"generation/{prefix}MMD_x1000"] = 1000 * mmd
            scores.metrics[f"generation/{prefix}coverage"] = 100 * coverage
        return scores
