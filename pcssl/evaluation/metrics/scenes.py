"""Scores of labelled scenes, in percent."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .classification import accuracies

_THRESHOLDS = np.arange(50, 95, 5) / 100


def class_ious(confusion: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    """The IoU of each class that occurs in the true labels."""
    sizes, right = confusion.sum(axis=1), confusion.diagonal()
    unions = sizes + confusion.sum(axis=0) - right
    return {classes[k]: 100 * float(right[k] / unions[k]) for k in np.flatnonzero(sizes).tolist()}


def semantic_scores(confusion: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    ious = list(class_ious(confusion, classes).values())
    return {"mIoU": float(np.mean(ious))} | accuracies(confusion)


class Overlaps(NamedTuple):
    """The IoUs of one scene's predicted and true instances of one class."""

    scores: np.ndarray  # [predicted]
    ious: np.ndarray  # [predicted, true]
    large: np.ndarray  # [true]: whether it counts
    excused: np.ndarray  # [predicted]: the share of its points on void, or on small true ones


def instance_overlaps(
    labels: np.ndarray,
    truth: np.ndarray,
    classes: np.ndarray,
    instances: np.ndarray,
    scores: np.ndarray,
    least_points: int = 100,
) -> Iterator[tuple[int, Overlaps]]:
    """By class, from each point's true class and instance and its predicted ones.

    A true class of -1 is void, and an instance of -1 is none.
    """
    sizes = np.bincount(instances + 1, minlength=len(scores) + 1)[1:]
    on_void = np.bincount(instances[labels < 0] + 1, minlength=len(scores) + 1)[1:]
    predicted = np.full(len(scores) + 1, -1)
    predicted[instances] = classes
    for label in np.union1d(labels[labels >= 0], predicted[:-1]).tolist():
        rows = np.flatnonzero((labels == label) & (truth >= 0))
        _, members, true_sizes = np.unique(truth[rows], return_inverse=True, return_counts=True)
        shared = np.zeros((len(scores) + 1, len(true_sizes)))
        np.add.at(shared, (instances[rows], members), 1)
        kept = np.flatnonzero((predicted[:-1] == label) & (sizes >= least_points))
        shared, large = shared[kept], true_sizes >= least_points
        ious = shared / (sizes[kept, None] + true_sizes - shared)
        excused = (on_void[kept] + shared[:, ~large].sum(axis=1)) / sizes[kept]
        yield label, Overlaps(scores[kept], ious, large, excused)


def average_precision(scenes: Sequence[Overlaps], threshold: float) -> float:
    """The AP of one class, by ScanNet's rules: trapezoids, with no monotone envelope."""
    judged: list[tuple[float, bool]] = []
    for scores, ious, large, excused in scenes:
        meets, taken = ious > threshold, np.zeros(len(scores), bool)
        for column in np.flatnonzero(large):
            rivals = np.flatnonzero(meets[:, column] & ~taken)
            rivals = rivals[np.argsort(-scores[rivals], kind="stable")]
            judged += [(scores[row], rank == 0) for rank, row in enumerate(rivals)]
            taken[rivals[:1]] = True
        judged += [(score, False) for score in scores[~meets.any(axis=1) & (excused <= threshold)]]
    if not judged:
        return 0.0
    scores, right = np.array(sorted(judged, reverse=True)).T
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # of each distinct score
    true_positives = right.cumsum()[ends]
    recall = np.r_[0, true_positives / sum(scene.large.sum() for scene in scenes)]
    precision = np.r_[1, true_positives / (ends + 1)]
    return 100 * float(np.diff(recall) @ (precision[1:] + precision[:-1]) / 2)


def instance_scores(scenes: Sequence[Overlaps]) -> dict[str, float]:
    """AP50, AP25 and AP of one class that has true instances."""
    strict = [average_precision(scenes, threshold) for threshold in _THRESHOLDS]
    return {
        "AP50": strict[0],
        "AP25": average_precision(scenes, 0.25),
        "AP": float(np.mean(strict)),
    }
