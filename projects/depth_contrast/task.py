"""Momentum contrast (MoCo) on whole scans, with one input format or two."""

from collections.abc import Mapping
from itertools import product
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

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
    """DepthContrast: MoCo on the global features of two views of a scan.

    The online network gives the queries. Its EMA, the target network in the module `slow`, gives
    the keys, and earlier keys are the negatives.

    Args:
        head: Config of the projector, which is built once for each backbone.
        partner: Config of a second backbone, for the paper's joint training of two input formats.
            Each backbone's queries are then also contrasted with the other's keys. Only `backbone`
            is kept for transfer.
        partner_points: Number of points to which the partner's views are resampled.
        frame: Augmentations that are applied once, before the views are made, to cut one frame from
            a scene.
        width: Width of the queries and keys.
        negatives: Length of the queue of keys.
        momentum: EMA momentum of the target network.
        temperature: Softmax temperature: cosine similarities are divided by it.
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
        self.frame = [TRANSFORMS.build_as(Augmentation, config, "model.frame") for config in frame]
        self.partner = MODELS.build_as(Backbone, partner, "model.partner") if partner else None
        widths = [net.pooled_width for net in (self.backbone, self.partner) if net]
        self.heads = nn.ModuleList(
            MODELS.build_as(Head, head, "model.head", in_width=in_width, out_width=width)
            for in_width in widths
        )
        self.slow = make_ema(self._online())
        keys = torch.randn(len(self.heads), negatives, width)
        self.register_buffer("queues", functional.normalize(keys, dim=2))
        self.momentum, self.temperature, self.partner_points = momentum, temperature, partner_points

    def _online(self) -> Any:
        """The online network: a (backbone, head) pair for each input format."""
        pairs = zip((self.backbone, self.partner), self.heads, strict=False)
        return nn.ModuleList(nn.ModuleList(pair) for pair in pairs)  # type: ignore[arg-type]

    def train(self, mode: bool = True) -> Self:
        """Keep the target network in eval mode: batch statistics would give the positive away."""
        super().train(mode).slow.eval()
        return self

    def _encode_views(self, networks: Any, batch: PointBatch, generator: BatchGenerator) -> Tensor:
        """`[B, formats, width]` unit features. Each format gets its own random view."""
        features = []
        for index, (backbone, head) in enumerate(networks):
            view = self.augment(batch, generator)
            view = RandomResample(self.partner_points)(view, generator) if index else view
            features.append(head(backbone(view).pooled).float())
        return functional.normalize(torch.stack(features, dim=1), dim=2)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        for augmentation in self.frame:
            batch = augmentation(batch, generator)
        queries = self._encode_views(self._online(), batch, generator)
        with torch.no_grad():
            keys = self._encode_views(self.slow, batch, generator)
        self.newest_keys, formats = gather_rows(keys), len(self.heads)
        losses: dict[str, Any] = {}
        for query_format, key_format in product(range(formats), repeat=2):
            with autocast(keys.device, torch.float32):
                positive = (queries[:, query_format] * keys[:, key_format]).sum(dim=1, keepdim=True)
                negatives = queries[:, query_format] @ self.queues[key_format].T
                logits = torch.cat([positive, negatives], dim=1)
            loss = -(logits / self.temperature).log_softmax(dim=1)[:, 0].mean() / formats
            name = "within_loss" if query_format == key_format else "across_loss"
            losses[name] = losses.get(name, 0) + loss
        return losses

    @torch.no_grad()
    def after_step(self) -> None:
        joined = torch.cat([self.newest_keys.transpose(0, 1), self.queues], dim=1)
        self.queues.copy_(joined[:, : self.queues.shape[1]])
        online = self._online()
        update_ema(self.slow, online, self.momentum)
        for target_buffer, online_buffer in zip(self.slow.buffers(), online.buffers(), strict=True):
            target_buffer.copy_(online_buffer)
