"""Momentum contrast on whole scans, in one format or in two."""

from collections.abc import Mapping
from itertools import product
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.datasets import PointDataset
from pcssl.datasets.transforms import Augmentation, RandomResample, TransformConfigs
from pcssl.errors import require_positive, require_share
from pcssl.models.backbones import Backbone
from pcssl.models.heads import Head
from pcssl.models.momentum import make_ema, update_ema
from pcssl.models.tasks.scenes import SceneTask
from pcssl.registry import MODELS, TRANSFORMS
from pcssl.runtime.batch_split import gather_rows
from pcssl.runtime.devices import autocast
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


@MODELS.register_module()
class DepthContrast(SceneTask):
    """A scan's view picks the slow encoder's key of another view, among a queue of earlier keys.

    Args:
        partner: A second backbone, for the paper's joint form. Each then also picks the other's
            keys. It takes `partner_points` of each view, and only `backbone` is kept for transfer.
        frame: Augmentations that are drawn once for all views, to cut one frame from a scene.
        negatives: The length of the queue.
    """

    queues: Tensor  # [formats, negatives, width]

    def __init__(
        self,
        head: Mapping[str, Any],
        partner: Mapping[str, Any] | None = None,
        partner_points: int = 20_000,
        frame: TransformConfigs = (),
        width: int = 128,
        negatives: int = 131_072,
        momentum: float = 0.999,
        temperature: float = 0.1,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(
            negatives=negatives, temperature=temperature, partner_points=partner_points
        )
        require_share(momentum=momentum)
        self.frame = [TRANSFORMS.build_as(Augmentation, each, "model.frame") for each in frame]
        self.partner = partner and MODELS.build_as(Backbone, partner, "model.partner")
        self.heads = nn.ModuleList(
            MODELS.build_as(Head, head, "model.head", in_width=each.pooled_width, out_width=width)
            for each in (self.backbone, self.partner)
            if each
        )
        self.slow = make_ema(self._quick())
        keys = torch.randn(len(self.heads), negatives, width)
        self.register_buffer("queues", functional.normalize(keys, dim=2))
        self.momentum, self.temperature, self.partner_points = momentum, temperature, partner_points

    def _quick(self) -> Any:
        """For each format, its backbone and its head."""
        pairs = zip((self.backbone, self.partner), self.heads, strict=False)
        return nn.ModuleList(nn.ModuleList(pair) for pair in pairs)  # type: ignore[arg-type]

    def train(self, mode: bool = True) -> Self:
        """With a batch's own statistics, a key would give away that it is not from the queue."""
        super().train(mode).slow.eval()
        return self

    def prepare(self, dataset: PointDataset) -> None:
        self.slow.load_state_dict(self._quick().state_dict())  # which may be pre-trained

    def _encoded(self, networks: Any, batch: PointBatch, generator: BatchGenerator) -> Tensor:
        """`[B, formats, width]`, each of a view of its own."""
        features = []
        for index, (backbone, head) in enumerate(networks):
            view = self.augment(batch, generator)
            view = RandomResample(self.partner_points)(view, generator) if index else view
            features.append(head(backbone(view).pooled).float())
        return functional.normalize(torch.stack(features, dim=1), dim=2)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        for augmentation in self.frame:
            batch = augmentation(batch, generator)
        queries = self._encoded(self._quick(), batch, generator)
        with torch.no_grad():
            keys = self._encoded(self.slow, batch, generator)
        self.newest, formats = gather_rows(keys), len(self.heads)
        losses: dict[str, Any] = {}
        for own, other in product(range(formats), repeat=2):
            with autocast(keys.device, torch.float32):
                right = (queries[:, own] * keys[:, other]).sum(dim=1, keepdim=True)
                logits = torch.cat([right, queries[:, own] @ self.queues[other].T], dim=1)
            loss = -(logits / self.temperature).log_softmax(dim=1)[:, 0].mean() / formats
            name = "within_loss" if own == other else "across_loss"
            losses[name] = losses.get(name, 0) + loss
        return losses

    @torch.no_grad()
    def after_step(self) -> None:
        joined = torch.cat([self.newest.transpose(0, 1), self.queues], dim=1)
        self.queues.copy_(joined[:, : self.queues.shape[1]])
        quick = self._quick()
        update_ema(self.slow, quick, self.momentum)
        for slow, own in zip(self.slow.buffers(), quick.buffers(), strict=True):
            slow.copy_(own)
