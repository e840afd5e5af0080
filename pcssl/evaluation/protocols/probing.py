"""Scoring an encoder beside the same encoder untrained."""

from collections.abc import Mapping
from functools import partial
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

from ..metrics.base import Evaluator, MetricConfigs
from ..probes.classifiers import Probe
from ..statistics.repeats import untrained_key
from ..statistics.robustness import Robustness, corruptions_of, robustness_metrics
from .base import Protocol, Scores


def extract_features(encoder: Encoder, dataset: PointDataset) -> np.ndarray:
    """`[len(dataset), width]`, from one pass that the ranks share."""
    batches = [encoder.embed_batch(batch) for batch in ordered_batches(dataset, "features")]
    return torch.cat(gather_shards(batches)).numpy()


def require_finite(source: str, *features: np.ndarray) -> None:
    if not all(np.isfinite(values).all() for values in features):
        raise PcsslError(
            f"{source} gives features that are not finite. Train again, with a lower learning rate."
        )


@PROTOCOLS.register_module()
class ProbeProtocol(Protocol):
    """Fits each probe on one split and scores it on another.

    Args:
        train, test: The configs of the datasets to fit on and to score.
        probes: The config of each probe, by the name that starts its keys.
        preprocessing: The model's preprocessing. The run supplies it.
        robustness: Also score corrupted clouds by the same fit, and report `robustness/…`.
        metrics: Configs of registered metrics, of the `features` or of each probe's `label`.
    """

    outputs = ("label", "features")

    def __init__(
        self,
        train: Mapping[str, Any],
        test: Mapping[str, Any],
        probes: Mapping[str, Any],
        preprocessing: TransformConfigs,
        robustness: Robustness = False,
        metrics: MetricConfigs = (),
    ) -> None:
        self.evaluator = Evaluator(metrics, self.outputs)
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
        elif self.evaluator.needs("features"):  # which can be scored without labels
            self.test, self.probes = build_dataset(test, preprocessing), {}

    def count_passed(self, epochs: int) -> int:
        passes = 1 + len(self.corruptions)
        return 0 if self.test is None else 2 * (len(self.train) + passes * len(self.test))

    def score(self, checkpoint: Checkpoint, source: str) -> Scores:
        """Accuracies in percent, if the data has classes to tell apart, and the added metrics."""
        if self.test is None:
            return Scores()
        right, versions = {}, [self.test, *map(self.test.corrupted, self.corruptions)]
        added = {}
        for prefix, trained in (("", True), ("untrained_", False)):
            encoder = Encoder(checkpoint, source, trained).to(default_device())
            train, *tests = (
                extract_features(encoder, dataset)
                for dataset in track([self.train, *versions], "passes", 1 + len(versions))
            )
            require_finite(source, train, *tests)
            right[prefix] = self._right(train, np.stack(tests), self.test.class_names())
            for key, value in self._added_metrics(train, tests[0], self.test).items():
                added[key if trained else untrained_key(key)] = value
        metrics, *corrupted = (
            {
                f"{name}/{prefix}accuracy": 100 * float(np.mean(by_probe[name][version]))
                for name in self.probes
                for prefix, by_probe in right.items()
            }
            for version in range(len(versions))
        )
        metrics |= robustness_metrics(dict(zip(self.corruptions, corrupted, strict=True)))
        first = list(self.probes)[:1]
        details = {f"{prefix}right": right[prefix][name][0] for name in first for prefix in right}
        return Scores(metrics | added, details)

    def _right(self, train: np.ndarray, tests: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        """For each probe and each version of the scored clouds, which answers are right."""
        arguments = train, self.train.class_names(), tests, truth
        return on_main(
            lambda: {name: probe.right(*arguments).tolist() for name, probe in self.probes.items()}
        )

    def _added_metrics(
        self, train: np.ndarray, test: np.ndarray, dataset: PointDataset
    ) -> dict[str, float]:
        classes = list(dict.fromkeys([*self.train.classes, *dataset.classes]))
        scores = self.evaluator.score(dataset, classes, features=torch.from_numpy(test))
        for name, probe in self.probes.items():
            if self.evaluator.needs("label") and not probe.is_episodic:
                predicted = on_main(partial(probe.predict, train, self.train.class_names(), test))
                labels = [classes.index(label) for label in predicted]
                of_probe = self.evaluator.score(dataset, classes, label=labels)
                scores |= {f"{name}/{key}": value for key, value in of_probe.items()}
        return scores
