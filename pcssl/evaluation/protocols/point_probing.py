"""Scoring a scene encoder by a linear probe on its points, beside the same encoder untrained."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset, build_dataset, ordered_batches
from pcssl.datasets.scenes.base import require_scenes
from pcssl.datasets.subsets import limited
from pcssl.datasets.transforms import TransformConfigs
from pcssl.errors import PcsslError, require_positive
from pcssl.models import Encoder
from pcssl.models.backbones import build_backbone
from pcssl.models.tasks import Labelling
from pcssl.models.tiling import at_points
from pcssl.registry import PROTOCOLS
from pcssl.runtime.collectives import gather_shards, on_main
from pcssl.runtime.devices import default_device
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointBatch, PointCloud

from ..metrics.base import Evaluator, MetricConfigs
from ..statistics.repeats import untrained_key
from .base import Protocol, Scores
from .probing import require_finite
from .segmentation import score_semantics

_NEEDS = ("voxels", "point_map")


@PROTOCOLS.register_module()
class PointProbeProtocol(Protocol):
    """Logistic regression on the standardised features of the finest level.

    Args:
        train, test: The configs of the datasets to fit on and to score.
        preprocessing: The model's preprocessing. The run supplies it.
        windows, points: It is fitted on one window each of at most so many training samples, and
            on at most so many of their labelled points in all.
        metrics: Configs of registered metrics to report besides mIoU and accuracy.
    """

    outputs = ("point_labels",)

    def __init__(
        self,
        train: Mapping[str, Any],
        test: Mapping[str, Any],
        preprocessing: TransformConfigs,
        windows: int = 200,
        points: int = 50_000,
        metrics: MetricConfigs = (),
    ) -> None:
        self.evaluator = Evaluator(metrics, self.outputs)
        require_positive(windows=windows, points=points)
        user = type(self).__name__
        self.train = limited(require_scenes(build_dataset(train, preprocessing), user), windows)
        self.test, self.fitted_on, self.points = None, [self.train], points
        if self.train.has_labels:
            self.test = self.scenes = require_scenes(build_dataset(test, preprocessing), user)
            if not self.test.has_labels:
                raise PcsslError(
                    "The split to score has no labels. Label it, or train without scores by "
                    "--cfg-options evaluation=None."
                )

    def panels(self, checkpoint: Checkpoint) -> Sequence[str]:
        return ("class_scores",)

    def check(self, model: Mapping[str, Any], trained_on: PointDataset) -> None:
        if self.test is not None:
            build_backbone(model["backbone"]).require(_NEEDS, type(self).__name__)

    def count_passed(self, epochs: int) -> int:
        return 0 if self.test is None else 2 * (len(self.train) + len(self.test))

    def score(self, checkpoint: Checkpoint, source: str) -> Scores:
        if self.test is None:
            return Scores()
        trained, untrained = (
            self._probe(Encoder(checkpoint, source, is_trained).to(default_device()), source)
            for is_trained in (True, False)
        )
        metrics = {}
        for key, value in trained.metrics.items():
            metrics[f"linear/{key}"] = value
            metrics[untrained_key(f"linear/{key}")] = untrained.metrics[key]
        compared = ("by_class", "right", "blocks")
        control = {f"untrained_{key}": untrained.details[key] for key in compared}
        return Scores(metrics, trained.details | control)

    def _probe(self, encoder: Encoder, source: str) -> Scores:
        backbone: Any = encoder.backbone
        backbone.require(_NEEDS, type(self).__name__)
        self.scenes.require_suits(backbone.channels, backbone.voxel_size)
        features, labels = self._examples(encoder)
        require_finite(source, features)
        device = default_device()
        weight, bias, known = (
            torch.tensor(part, device=device) for part in on_main(lambda: _fit(features, labels))
        )

        def best(batch: PointBatch) -> Tensor:
            return known[(encoder.point_features(batch) @ weight + bias).argmax(dim=1)]

        def label(scene: PointCloud) -> Labelling:
            return Labelling(at_points(best, scene, self.scenes.window, device))

        scores = score_semantics(label, self.train.classes, self.scenes, self.evaluator)
        reported = {"mIoU", "accuracy", *self.evaluator.kinds}
        return replace(scores, metrics={k: v for k, v in scores.metrics.items() if k in reported})

    def _examples(self, encoder: Encoder) -> tuple[np.ndarray, np.ndarray]:
        batches = []
        for batch in ordered_batches(self.train, "features"):
            labels = batch.point_labels
            labels = torch.full((len(batch.coords),), -1) if labels is None else labels
            order = derive_rng("probe", *batch.ids).permutation(np.flatnonzero(labels >= 0))
            rows = order[: self.points * len(batch) // len(self.train)]
            batches.append(
                (encoder.point_features(batch).cpu()[rows].numpy(), labels[rows].numpy())
            )
        features, classes = map(np.concatenate, zip(*gather_shards(batches), strict=True))
        return features, classes


def _fit(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A layer on the plain features, and the class of each of its outputs."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    if len(np.unique(labels)) < 2:
        raise PcsslError(
            "The windows that the probe drew hold fewer than two classes. Label more points, or "
            "train without scores by --cfg-options evaluation=None."
        )
    scaler = StandardScaler().fit(features)
    model = LogisticRegression(max_iter=1000, tol=1e-3).fit(scaler.transform(features), labels)
    weight = (model.coef_ / scaler.scale_).T
    bias = model.intercept_ - scaler.mean_ @ weight
    if len(model.classes_) == 2:  # for which it keeps one output
        weight, bias = np.c_[-weight, weight], np.r_[-bias, bias]
    return weight.astype(np.float32), bias.astype(np.float32), model.classes_
