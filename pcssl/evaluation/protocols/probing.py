"""Scoring an encoder beside its untrained self."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset, build_dataset, ordered_batches
from pcssl.datasets.transforms import TransformConfigs
from pcssl.errors import PcsslError
from pcssl.models import Encoder
from pcssl.registry import PROBES, PROTOCOLS
from pcssl.runtime.collectives import gather_shards, on_main
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import track

from ..probes.classifiers import Probe
from ..statistics.robustness import Robustness, corruptions_of, robustness_metrics
from .base import Protocol, Scores


def extract_features(encoder: Encoder, dataset: PointDataset) -> np.ndarray:
    """`[len(dataset), width]`, from one pass that the ranks share."""
    own = [encoder.embed_batch(batch) for batch in ordered_batches(dataset, "features")]
    return torch.cat(gather_shards(own)).numpy()


@PROTOCOLS.register_module()
class ProbeProtocol(Protocol):
    """Fits each probe on one split and scores it on another.

    Args:
        robustness: Also score corrupted clouds by the same fit, and report `robustness/…`.
    """

    def __init__(
        self,
        train: Mapping[str, Any],
        test: Mapping[str, Any],
        probes: Mapping[str, Any],
        preprocessing: TransformConfigs,
        robustness: Robustness = False,
    ) -> None:
        self.corruptions = corruptions_of(robustness)
        self.probes = {
            name: PROBES.build_as(Probe, probe, f"evaluation.probes.{name}")
            for name, probe in probes.items()
            if probe
        }
        self.train = build_dataset(train, preprocessing)
        self.test, self.fitted_on = None, [self.train]
        if len(set(self.train.class_names())) > 1:
            self.test = build_dataset(test, preprocessing)
            if not set(self.test.class_names()) & set(self.train.class_names()):
                raise PcsslError(
                    "The split to score has no labels, or none that the split to fit on has. Label "
                    "both alike, or train without scores by --cfg-options evaluation=None."
                )
            for name, probe in list(self.probes.items()):
                try:
                    probe.classes(self.train.class_names(), self.test.class_names())
                except PcsslError:
                    if not train.get("limit"):
                        raise
                    del self.probes[name]  # a dry run's few clouds

    def count_passed(self, epochs: int) -> int:
        passes = 1 + len(self.corruptions)
        return 0 if self.test is None else 2 * (len(self.train) + passes * len(self.test))

    def score(self, checkpoint: Checkpoint, source: str) -> Scores:
        """Accuracies in percent; none if the data has no classes to tell apart."""
        if self.test is None:
            return Scores()
        right, versions = {}, [self.test, *map(self.test.corrupted, self.corruptions)]
        for prefix, trained in (("", True), ("untrained_", False)):
            encoder = Encoder(checkpoint, source, trained).to(default_device())
            train, *tests = (
                extract_features(encoder, each)
                for each in track([self.train, *versions], "passes", 1 + len(versions))
            )
            if not all(np.isfinite(each).all() for each in (train, *tests)):
                raise PcsslError(
                    f"{source} gives features that are not finite. Train again, with a lower "
                    "learning rate."
                )
            right[prefix] = self._right(train, np.stack(tests), self.test.class_names())
        metrics, *corrupted = (
            {
                f"{name}/{prefix}accuracy": 100 * float(np.mean(own[name][version]))
                for name in self.probes
                for prefix, own in right.items()
            }
            for version in range(len(versions))
        )
        metrics |= robustness_metrics(dict(zip(self.corruptions, corrupted, strict=True)))
        first = list(self.probes)[:1]
        details = {f"{pre}right": own[name][0] for name in first for pre, own in right.items()}
        return Scores(metrics, details)

    def _right(self, train: np.ndarray, tests: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        """For each probe and each version of the scored clouds, which answers are right."""
        given = train, self.train.class_names(), tests, truth
        return on_main(lambda: {k: each.right(*given).tolist() for k, each in self.probes.items()})
