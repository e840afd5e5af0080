"""Scoring a classifier on ModelNet-C."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from pcssl.datasets import PointDataset
from pcssl.datasets.standard.modelnet_c import (
    CORRUPTIONS,
    LEVELS,
    DrawnCorruption,
    ReleasedCorruption,
)
from pcssl.models.tasks import Classification
from pcssl.registry import PROTOCOLS
from pcssl.runtime.progress import track

from ..metrics.direction import ScoreKind
from .base import Scores
from .classification import ClassificationProtocol

# The benchmark's accuracies of DGCNN, to which errors are relative.
_DGCNN = {
    "clean": 0.926,
    "scale": 0.906,
    "jitter": 0.684,
    "rotate": 0.785,
    "dropout_global": 0.752,
    "dropout_local": 0.793,
    "add_global": 0.705,
    "add_local": 0.725,
}
_SETS = list(product(CORRUPTIONS, LEVELS))


@PROTOCOLS.register_module()
class ModelNetCProtocol(ClassificationProtocol):
    """Also reports `modelnet_c/mCE`: the mean error under seven corruptions, in percent of DGCNN's.

    Args:
        root: The folder of the released files. Without it, the corruptions are drawn anew on the
            scored clouds, which only estimates the published measure.
    """

    kinds: ClassVar[Mapping[str, ScoreKind]] = dict.fromkeys(("mCE", "RmCE"), ScoreKind(False, "%"))

    def __init__(self, root: str | Path | None = None, **inherited: Any) -> None:
        super().__init__(**inherited)
        self.root = root
        if root is None:
            DrawnCorruption(self.test, *_SETS[0])  # refuses an unsuitable preprocessing now
        else:
            for name in [("clean", None), *_SETS]:
                ReleasedCorruption.file(root, *name)

    def count_passed(self, epochs: int) -> int:
        return super().count_passed(epochs) + len(_SETS) * len(self.test)

    def final_scores(self, task: Classification, classes: Sequence[str]) -> Scores:
        scores = super().final_scores(task, classes)

        def accuracy(dataset: PointDataset) -> float:
            return self.measure(task, scores.details["classes"], dataset).metrics["accuracy"] / 100

        corrupted: Callable[..., PointDataset]
        if self.root is None:
            clean, corrupted = scores.metrics["accuracy"] / 100, partial(DrawnCorruption, self.test)
        else:
            corrupted = partial(ReleasedCorruption, self.root)
            clean = accuracy(corrupted("clean"))
        by_kind: dict[str, list[float]] = {kind: [] for kind in CORRUPTIONS}
        for kind, level in track(_SETS, "corruptions", len(_SETS)):
            by_kind[kind].append(accuracy(corrupted(kind, level)))
        for key, value in corruption_errors(clean, by_kind).items():
            scores.metrics[f"modelnet_c/{key}"] = 100 * value
        return scores


def corruption_errors(clean: float, by_kind: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """mCE, RmCE and the mean accuracies, from each corruption's accuracies (0 to 1) by level.

    Every step is rounded to three decimals, as in the benchmark's own program.
    """
    clean, means = round(clean, 3), {kind: round(fmean(by_kind[kind]), 3) for kind in by_kind}

    def mean_ratio(best: float, best_of_dgcnn: float) -> float:
        ratios = ((best - mean) / (best_of_dgcnn - _DGCNN[kind]) for kind, mean in means.items())
        return round(fmean(round(ratio, 3) for ratio in ratios), 3)

    return {
        "mCE": mean_ratio(1, 1),
        "RmCE": mean_ratio(clean, _DGCNN["clean"]),
        "accuracy": round(fmean(means.values()), 3),
        **{f"{kind}/accuracy": mean for kind, mean in ({"clean": clean} | means).items()},
    }
