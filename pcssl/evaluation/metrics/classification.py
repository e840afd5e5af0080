"""Scores of predicted labels, in percent."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from pcssl.datasets.base import Sample
from pcssl.errors import require_positive
from pcssl.registry import METRICS

from .base import Metric
from .direction import PERCENT


def confusion_counts(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """`[classes, classes]`, with a row for each true class."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def accuracies(confusion: np.ndarray) -> dict[str, float]:
    """Over all samples, and as the mean over the classes that have any."""
    sizes, right = confusion.sum(axis=1), confusion.diagonal()
    return {
        "accuracy": 100 * float(right.sum() / sizes.sum()),
        "mean_class_accuracy": 100 * float(np.mean(right[sizes > 0] / sizes[sizes > 0])),
    }


@METRICS.register_module()
class TopKAccuracy(Metric):
    """Reports `top<k>_accuracy`: how often the true class is among the `k` highest logits.

    Args:
        k: The number of guesses.
    """

    needs = "logits"

    def __init__(self, k: int = 5) -> None:
        require_positive(k=k)
        self.k, self.kinds = k, {f"top{k}_accuracy": PERCENT}

    def process(self, sample: Sample, output: Tensor) -> bool:
        return sample.label in output.argsort(descending=True, stable=True)[: self.k].tolist()

    def compute_metrics(self, results: list[bool]) -> dict[str, float]:
        return dict.fromkeys(self.kinds, 100 * sum(results) / len(results))


def shape_iou(truth: np.ndarray, predicted: np.ndarray, parts: Sequence[int]) -> float:
    """The mean IoU over a category's `parts`. One that neither side names counts as 100."""
    is_true, is_predicted = (labels[:, None] == np.asarray(parts) for labels in (truth, predicted))
    both, either = (is_true & is_predicted).sum(axis=0), (is_true | is_predicted).sum(axis=0)
    return 100 * float(np.where(either > 0, both / np.maximum(either, 1), 1).mean())


def category_means(ious: np.ndarray, categories: np.ndarray) -> dict[int, float]:
    return {int(label): float(ious[categories == label].mean()) for label in np.unique(categories)}


def mean_ious(ious: np.ndarray, categories: np.ndarray) -> dict[str, float]:
    """The mean over shapes, and over the categories that have any."""
    return {
        "instance_mIoU": float(ious.mean()),
        "class_mIoU": float(np.mean(list(category_means(ious, categories).values()))),
    }
