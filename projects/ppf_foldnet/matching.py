"""Scoring descriptors by matching two views of each scan."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcssl import ops
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset, build_dataset
from pcssl.datasets.transforms import RandomTurn, TransformConfigs
from pcssl.datasets.transforms.crops import RandomBall
from pcssl.errors import require_positive
from pcssl.evaluation import Protocol, Scores
from pcssl.models import Encoder
from pcssl.models.backbones import build_backbone
from pcssl.registry import PROTOCOLS
from pcssl.runtime.collectives import gather_shards, shard
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

_MIN_INLIER_RATIO = 0.05
_VIEW_FRACTION = 0.7
_PATCHES_AT_ONCE = 128


class View(NamedTuple):
    """One view of a scan."""

    points: Tensor  # [N, 3], turned at random
    origins: Tensor  # [N, 3]: where they lie in the scan


def two_views(scan: np.ndarray, generator: BatchGenerator) -> list[View]:
    """Two randomly rotated views that share no point: random halves, each cropped to a ball."""
    points = torch.tensor(generator.samples[0].permutation(scan), dtype=torch.float32)
    views = []
    for half in (points[::2], points[1::2] if len(points) > 1 else points):
        whole = replace(PointBatch.from_dense(half[None]), channels={"origin": half})
        part = RandomTurn()(RandomBall(_VIEW_FRACTION, _VIEW_FRACTION)(whole, generator), generator)
        views.append(View(part.coords, part.channels["origin"]))
    return views


@torch.no_grad()
def descriptors(backbone: Any, points: Tensor, rows: Tensor) -> Tensor:
    device = next(backbone.parameters()).device
    patches = backbone.patches(points.to(device), rows.to(device))
    return torch.cat([backbone.describe(part) for part in patches.split(_PATCHES_AT_ONCE)]).cpu()


def inlier_ratio(codes: list[Tensor], coords: list[Tensor], tolerance: float) -> float:
    """The fraction of mutual nearest descriptors whose points lie within `tolerance`."""
    distances = torch.cdist(codes[0], codes[1])
    partners = distances.argmin(dim=1)
    is_mutual = distances.argmin(dim=0)[partners] == torch.arange(len(partners))
    errors = (coords[0] - coords[1][partners]).norm(dim=1)
    return float((errors[is_mutual] < tolerance).float().mean())


@PROTOCOLS.register_module()
class MatchingProtocol(Protocol):
    """Scores descriptors by matching two views of each scan, beside an untrained control.

    It reports the mean inlier ratio, and the feature-match recall: the fraction of view pairs whose
    inlier ratio is over 5%.

    Args:
        test: Config of the dataset that is scored.
        preprocessing: Configs of the transforms that are applied to its scans.
        pairs: Number of view pairs for each scan.
        keypoints: Number of farthest points that are sampled in each view independently.
        tolerance: A match is an inlier if its points lie within this distance, in the data's unit.
    """

    test: PointDataset

    def __init__(
        self,
        test: Mapping[str, Any],
        preprocessing: TransformConfigs,
        pairs: int = 4,
        keypoints: int = 2048,
        tolerance: float = 0.1,
    ) -> None:
        require_positive(pairs=pairs, keypoints=keypoints, tolerance=tolerance)
        self.test = build_dataset(test, preprocessing)
        self.pairs, self.keypoints, self.tolerance = pairs, keypoints, tolerance

    def check(self, model: Mapping[str, Any], trained_on: PointDataset) -> None:
        build_backbone(model["backbone"]).require(["pairs"], type(self).__name__)

    def _inlier_ratios(self, backbones: list[Any], views: list[View]) -> list[float]:
        """Each backbone's inlier ratio on the same keypoints of two views."""
        coords, features = [], list[list[Tensor]]()
        for points, origins in views:
            rows = ops.farthest_point_sample(points[None], min(self.keypoints, len(points)))[0]
            coords.append(origins[rows])
            features.append([descriptors(backbone, points, rows) for backbone in backbones])
        by_backbone = zip(*features, strict=True)
        return [inlier_ratio(list(pair), coords, self.tolerance) for pair in by_backbone]

    def score(self, checkpoint: Checkpoint, source: str) -> Scores:
        encoders = (Encoder(checkpoint, source, trained) for trained in (True, False))
        backbones = [encoder.backbone.to(default_device()) for encoder in encoders]
        backbones[0].require(["pairs"], type(self).__name__)
        ratios, numbers = [], shard(range(len(self.test) * self.pairs))
        for number in track(numbers, "matching", len(numbers)):
            scan = self.test[number // self.pairs].cloud.points
            views = two_views(scan, BatchGenerator(0, [number]))
            ratios.append(self._inlier_ratios(backbones, views))
        metrics = {}
        trained, untrained = np.transpose(gather_shards(ratios))
        for prefix, values in (("", trained), ("untrained_", untrained)):
            metrics[f"matching/{prefix}inliers"] = 100 * float(values.mean())
            metrics[f"matching/{prefix}recall"] = 100 * float((values > _MIN_INLIER_RATIO).mean())
        return Scores(metrics)
