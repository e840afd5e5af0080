"""How well generated clouds stand for real ones."""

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


def mmd_and_coverage(drawn: Tensor, real: Tensor) -> tuple[float, float]:
    """By the Chamfer distance between `[A, N, 3]` and `[B, M, 3]`.

    The first is the mean distance from a real cloud to the nearest drawn one. The second is the
    share of the real clouds that are the nearest of some drawn one.
    """
    rows, own = [], shard(range(len(drawn)))
    for index in track(own, "comparing clouds", len(own)):
        one = drawn[index].expand(len(real), -1, -1)
        there, back = (
            ops.knn(*pair, 1)[0].square().mean(dim=(1, 2)) for pair in ((one, real), (real, one))
        )
        rows.append((there + back).cpu())
    distances = torch.stack(gather_shards(rows))
    return float(distances.amin(dim=0).mean()), len(distances.argmin(dim=1).unique()) / len(real)


@PROTOCOLS.register_module()
class GenerationProtocol(ProbeProtocol):
    """The probes, and the generator's scores beside those of as many training clouds.

    Args:
        clouds: So many scored clouds are compared, with `multiple` times as many drawn ones.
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
            few = limited(dataset, count)
            batch = collate([few[index] for index in range(len(few))])
            return from_z_up(batch.to(device), task.up_axis).dense()

        real = clouds(self.test, self.clouds)
        known = clouds(self.train, self.multiple * len(real))
        noise = BatchGenerator(0, range(len(known)), device=device).normal(task.noise_width)
        for prefix, drawn in (("", task.generate(noise)), ("training_set/", known)):
            mmd, coverage = mmd_and_coverage(drawn, real)
            scores.metrics[f"generation/{prefix}MMD_x1000"] = 1000 * mmd
            scores.metrics[f"generation/{prefix}coverage"] = 100 * coverage
        return scores
