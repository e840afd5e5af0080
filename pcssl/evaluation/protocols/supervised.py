"""What the protocols that score a model's own predictions share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset, build_dataset
from pcssl.datasets.subsets import count_shared
from pcssl.datasets.transforms import TransformConfigs
from pcssl.errors import PcsslError
from pcssl.models.tasks import SupervisedTask, load_task
from pcssl.registry import MODELS
from pcssl.runtime.devices import default_device

from ..metrics.direction import usual_direction
from .base import Protocol, Scores


class SupervisedProtocol(Protocol):
    """Scores a model's own predictions.

    Args:
        select_on: A split, `val`, whose best epoch is kept in place of the last.
        select_fraction: The share of that split's labels to use.
        best_on_test: Also score the test split after every epoch, and report the best as
            `best_epoch_on_test/…`, as papers do. That never decides which weights are kept.
    """

    task_kind: ClassVar[type[SupervisedTask]]
    main_key: ClassVar[str]  # the metric by which epochs are compared
    # That metric's direction. None takes it from a common name, such as accuracy, mIoU or RMSE.
    higher_is_better: ClassVar[bool | None] = None
    test: PointDataset

    def __init__(
        self,
        test: Mapping[str, Any],
        preprocessing: TransformConfigs,
        select_on: str | None = None,
        select_fraction: float | None = None,
        best_on_test: bool = False,
    ) -> None:
        self.test = build_dataset(test, preprocessing)
        self.require_labels(self.test)
        if select_on not in (None, "val"):
            raise PcsslError(
                f"evaluation.select_on must be 'val' or None, not {select_on!r}. For the papers' "
                "figure, set evaluation.best_on_test=True."
            )
        if select_on == self.test.split:
            raise PcsslError(
                "evaluation.select_on would choose the epoch on the split that is scored. Set "
                "splits.test=test, or evaluation.select_on=None."
            )
        self.selection = None
        if select_on is not None:
            config = {**test, "split": select_on, "fraction": select_fraction}
            self.selection = build_dataset(config, preprocessing)
            if count_shared(self.selection, self.test) == len(self.selection):
                raise PcsslError(
                    "evaluation.select_on would choose the epoch on the clouds that are scored, "
                    "since the data has no test split beside val. Add one, or set it to None."
                )
        self.best_on_test = best_on_test
        if select_on or best_on_test:
            self.merit(0.0)  # refuses an unknown direction before training starts

    def merit(self, score: float) -> float:
        """A key that sorts scores of `main_key` from the worst, NaN, to the best."""
        higher_is_better = self.higher_is_better
        if higher_is_better is None:
            higher_is_better = usual_direction(self.main_key)
        if higher_is_better is None:
            raise PcsslError(
                f"{type(self).__name__} does not say whether a higher {self.main_key} is better, "
                "so no epoch is the best. Set higher_is_better to True or False in that class."
            )
        if math.isnan(score):
            return -math.inf
        return score if higher_is_better else -score

    def require_labels(self, dataset: PointDataset) -> None:
        if not dataset.has_labels:
            raise PcsslError(
                f"The {dataset.split} split has no labels. Label it, or train without scores by "
                "--cfg-options evaluation=None."
            )

    def check(self, model: Mapping[str, Any], trained_on: PointDataset) -> None:
        MODELS.require(self.task_kind, model, f"With evaluation.type={type(self).__name__}, model")
        self.labels_in(trained_on.classes, self.test)
        if self.selection is not None:
            self.labels_in(trained_on.classes, self.selection)
            if trained_on.split != "fit":
                raise PcsslError(
                    "evaluation.select_on names clouds that are trained on. Hold them out by "
                    "--cfg-options splits.train=fit."
                )

    def datasets(self) -> dict[str, PointDataset]:
        return super().datasets() | ({"validation": self.selection} if self.selection else {})

    def count_passed(self, epochs: int) -> int:
        each_epoch = len(self.selection or ()) + len(self.test) * self.best_on_test
        return len(self.test) + epochs * each_epoch

    def score(self, checkpoint: Checkpoint, source: str) -> Scores:
        task = load_task(checkpoint, source, self.task_kind).to(default_device())
        with torch.no_grad():
            return self.final_scores(task, checkpoint.classes)

    def final_scores(self, task: Any, classes: Sequence[str]) -> Scores:
        return self.measure(task, classes, self.test)

    def measure(self, task: Any, classes: Sequence[str], dataset: PointDataset) -> Scores:
        """Score a task in eval mode, whose outputs stand for `classes`."""
        raise NotImplementedError

    @staticmethod
    def labels_in(classes: Sequence[str], dataset: PointDataset) -> np.ndarray:
        """The dataset's labels as places in the model's `classes`."""
        places = {name: place for place, name in enumerate(classes)}
        names = dataset.class_names().tolist()
        if unknown := sorted(set(names) - places.keys()):
            raise PcsslError(
                f"The {dataset.split} split has classes that the model's {len(classes)} do not "
                f"include: {', '.join(map(repr, unknown[:5]))}{', …' * (len(unknown) > 5)}. Check "
                "--data and dataset.type."
            )
        return np.array([places[name] for name in names])
