"""Scores of predicted labels, in percent."""

from collections.abc import Sequence

import numpy as np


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


def shape_iou(truth: np.ndarray, predicted: np.ndarray, parts: Sequence[int]) -> float:
    """The mean IoU over a category's `parts`. One that neither side names counts as 100."""
    is_true, is_predicted = (labels[:, None] == np.asarray(parts) for labels in (truth, predicted))
    both, either = (is_true & is_predicted).sum(axis=0), (is_true | is_predicted).sum(axis=0)
    return 100 * float(np.where(either > 0, both / np.maximum(either, 1), 1).mean())


def category_means(ious: np.ndarray, categories: np.ndarray) -> dict[int, float]:
    return {int(each): float(ious[categories == each].mean()) for each in np.unique(categories)}


def mean_ious(ious: np.ndarray, categories: np.ndarray) -> dict[str, float]:
    """The mean over shapes, and over the categories that have any."""
    return {
        "instance_mIoU": float(ious.mean()),
        "class_mIoU": float(np.mean(list(category_means(ious, categories).values()))),
    }
