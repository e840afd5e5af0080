"""A trained backbone with the preprocessing that it expects."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pcssl.checkpoint import Checkpoint, building_from, load_strictly
from pcssl.datasets.transforms import Preprocessing
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.runtime.randomness import torch_seed
from pcssl.structures import PointBatch, PointCloud

from .adapters import attach_adapter
from .backbones import build_backbone
from .input_pipeline import Source, build_pipeline

Cloud = PointCloud | np.ndarray | Tensor | str | Path


class Encoder(nn.Module):
    """Clouds to float32 feature vectors of `width` numbers. Starts in eval mode.

    Args:
        trained: If false, the weights are those from which training started: the control.
    """

    def __init__(
        self, checkpoint: Checkpoint, source: str = "the checkpoint", trained: bool = True
    ) -> None:
        super().__init__()
        adapter = checkpoint.model.get("adapter") if trained else None
        checkpoint.check_config(adapter, source)
        with building_from(source), torch_seed(checkpoint.init_seed):
            self.backbone = build_backbone(checkpoint.model["backbone"])
            attach_adapter(self.backbone, adapter)
            self.preprocessing = Preprocessing(checkpoint.preprocessing)
        checkpoint.check_channels(self.backbone.channels, source)
        if trained:
            load_strictly(self.backbone, checkpoint.part("backbone"), source)
        else:
            self.backbone.load_initial_weights()
        self.pipeline = build_pipeline(checkpoint, self.backbone.channels, source)
        self.up_axis = checkpoint.up_axis
        self.width = self.backbone.pooled_width
        self.eval()

    def forward(self, points: Tensor) -> Tensor:
        """The bare network: `[B, N, C]`, already in its frame and scale, to `[B, width]`."""
        return self.backbone(PointBatch.from_dense(points, self.backbone.channels)).pooled

    def embed(self, clouds: Cloud | Iterable[Cloud], batch_size: int = 64) -> Tensor:
        """`[clouds, width]` on the CPU, for raw clouds of any size, or their paths.

        z is up in them, unless the encoder was trained on files with another `--up-axis`. A scene's
        vector is the mean over its tiles.
        """
        single = isinstance(clouds, PointCloud | str | Path) or getattr(clouds, "ndim", None) == 2
        sources = map(_as_source, [clouds] if single else clouds)  # type: ignore[arg-type]
        model, device = self.backbone.frozen_features, next(self.parameters()).device
        rows = list(self.pipeline.run(model, map(self.pipeline.load, sources), device, batch_size))
        return torch.stack(rows) if rows else torch.empty(0, self.width)

    @torch.no_grad()
    def point_features(self, batch: PointBatch) -> Tensor:
        """`[points, width]` from the finest level, for a preprocessed batch with z up."""
        self.backbone.require(["point_map"], "A feature for each point")
        output = self.backbone(from_z_up(batch.to(next(self.parameters()).device), self.up_axis))
        return output.levels[0].features.index_select(0, output.point_map)

    def embed_batch(self, batch: PointBatch) -> Tensor:
        """`[B, width]` on the CPU, for a preprocessed batch with z up."""
        device = next(self.parameters()).device
        return self.backbone.frozen_features(from_z_up(batch.to(device), self.up_axis)).cpu()


def _as_source(cloud: object) -> Source:
    if isinstance(cloud, PointCloud | str | Path):
        return cloud
    return PointCloud.from_array(
        np.asarray(cloud.detach().cpu().double() if isinstance(cloud, Tensor) else cloud)
    )
