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

_LEAST_INLIERS = 0.05
_SHARE_IN_VIEW = 0.7
_PATCHES_AT_ONCE = 128


class View(NamedTuple):
    points: Tensor  # [N, 3], turned at random
    origins: Tensor  # [N, 3]: where they lie in the scan


def two_views(scan: np.ndarray, generator: BatchGenerator) -> list[View]:
    """They share no point: each has every other one, within a ball around a place of its own."""
    points = torch.tensor(generator.samples[0].permutation(scan), dtype=torch.float32)
    views = []
    for half in (points[::2], points[len(points) > 1 :: 2]):
        whole = replace(PointBatch.from_dense(half[None]), channels={"origin": half})
        part = RandomTurn()(RandomBall(_SHARE_IN_VIEW, _SHARE_IN_VIEW)(whole, generator), generator)
        views.append(View(part.coords, part.channels["origin"]))
    return views


@torch.no_grad()
def descriptors(backbone: Any, points: Tensor, rows: Tensor) -> Tensor:
    device = next(backbone.parameters()).device
    patches = backbone.patches(points.to(device), rows.to(device))
    return torch.cat([backbone.describe(each) for each in patches.split(_PATCHES_AT_ONCE)]).cpu()


def inlier_share(codes: list[Tensor], places: list[Tensor], tolerance: float) -> float:
    """Of the pairs that are each other's nearest descriptor: the share that is truly so near."""
    distances = torch.cdist(codes[0], codes[1])
    partners = distances.argmin(dim=1)
    is_mutual = distances.argmin(dim=0)[partners] == torch.arange(len(partners))
    return float(
        ((places[0] - places[1][partners]).norm(dim=1)[is_mutual] < tolerance).float().mean()
    )


@PROTOCOLS.register_module()
class MatchingProtocol(Protocol):
    """The mean share of right matches, and the share of view pairs in which that is over 5%.

    Args:
        pairs: Of views, for each scan.
        keypoints: The farthest points of each view, which are found in each alone.
        tolerance: Of a right match, in the data's unit.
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

    def score(self, checkpoint: Checkpoint, source: str) -> Scores:
        backbones = [
            Encoder(checkpoint, source, e).backbone.to(default_device()) for e in (True, False)
        ]
        backbones[0].require(["pairs"], type(self).__name__)
        own, numbers = [], shard(range(len(self.test) * self.pairs))
        for number in track(numbers, "matching", len(numbers)):
            views = two_views(
                self.test[number // self.pairs].cloud.points, BatchGenerator(0, [number])
            )
            rows = [
                ops.farthest_point_sample(e.points[None], min(self.keypoints, len(e.points)))[0]
                for e in views
            ]
            places = [view.origins[chosen] for view, chosen in zip(views, rows, strict=True)]
            codes = (
                [descriptors(each, v.points, r) for v, r in zip(views, rows, strict=True)]
                for each in backbones
            )
            own.append([inlier_share(each, places, self.tolerance) for each in codes])
        metrics = {}
        for prefix, shares in zip(
            ("", "untrained_"), np.transpose(gather_shards(own)), strict=True
        ):
            metrics[f"matching/{prefix}inliers"] = 100 * float(shares.mean())
            metrics[f"matching/{prefix}recall"] = 100 * float((shares > _LEAST_INLIERS).mean())
        return Scores(metrics)
