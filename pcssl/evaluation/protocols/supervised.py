"""What the protocols that score a model's own predictions share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset, build_dataset, ordered_batches
from pcssl.datasets.subsets import count_shared
from pcssl.datasets.transforms import TransformConfigs
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.errors import PcsslError, some
from pcssl.models.tasks import SupervisedTask, load_task
from pcssl.models.tiling import Model
from pcssl.registry import MODELS
from pcssl.runtime.collectives import gather_shards
from pcssl.runtime.devices import default_device

from ..metrics.base import Evaluator, MetricConfigs
from ..metrics.direction import PERCENT, ScoreKind, usual_direction
from .base import Protocol, Scores


class SupervisedProtocol(Protocol):
    """Scores a model's own predictions. A subclass writes `measure`.

    Args:
        test: The config of the dataset to score.
        preprocessing: The model's preprocessing. The run supplies it.
        select_on: A split, `val`, whose best epoch is kept in place of the last.
        select_fraction: The share of that split's labels to use.
        best_on_test: Also score the test split after every epoch, and report the best as
            `best_epoch_on_test/…`, as papers do. That never decides which weights are kept.
        metrics: Configs of registered metrics to report besides the protocol's own.
    """

    task_kind: ClassVar[type[SupervisedTask]]
    main_key: ClassVar[str]  # the metric by which epochs are compared
    # Its direction, unless `kinds` has it. None takes it from a common name, such as mIoU or RMSE.
    higher_is_better: ClassVar[bool | None] = None
    test: PointDataset

    def __init__(
        self,
        test: Mapping[str, Any],
        preprocessing: TransformConfigs,
        select_on: str | None = None,
        select_fraction: float | None = None,
        best_on_test: bool = False,
        metrics: MetricConfigs = (),
    ) -> None:
        self.evaluator = Evaluator(metrics, self.outputs)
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

    @classmethod
    def declared_kinds(cls) -> dict[str, ScoreKind]:
        higher_is_better = cls.higher_is_better
        if higher_is_better is None:
            higher_is_better = usual_direction(cls.main_key)
        if higher_is_better is None:
            return dict(cls.kinds)
        return {cls.main_key: PERCENT if higher_is_better else ScoreKind(False), **cls.kinds}

    def merit(self, score: float) -> float:
        """A key that sorts scores of `main_key` from the worst, NaN, to the best."""
        kind = self.declared_kinds().get(self.main_key)
        if kind is None:
            raise PcsslError(
                f"{type(self).__name__} does not say whether a higher {self.main_key} is better, "
                "so no epoch is the best. Set higher_is_better to True or False in that class."
            )
        if math.isnan(score):
            return -math.inf
        return score if kind.higher_is_better else -score

    def panels(self, checkpoint: Checkpoint) -> Sequence[str]:
        return MODELS.resolve(checkpoint.model).panels

    def require_labels(self, dataset: PointDataset) -> None:
        """Refuse a dataset that lacks the labels or targets to score against."""
        if not dataset.has_labels:
            raise PcsslError(
                f"The {dataset.split} split has no labels. Label it, or train without scores by "
                "--cfg-options evaluation=None."
            )

    @staticmethod
    def labels_in(classes: Sequence[str], dataset: PointDataset) -> np.ndarray:
        """The dataset's labels, renumbered to index the model's `classes`. Refuses others."""
        numbers = {name: number for number, name in enumerate(classes)}
        names = dataset.class_names().tolist()
        if unknown := sorted(set(names) - numbers.keys()):
            raise PcsslError(
                f"The {dataset.split} split has classes that the model's {len(classes)} do not "
                f"include: {some(list(map(repr, unknown)))}. Check --data and dataset.type."
            )
        return np.array([numbers[name] for name in names])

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
        """`measure` on the test split, with any scores that are too slow for every epoch."""
        return self.measure(task, classes, self.test)

    def measure(self, task: Any, classes: Sequence[str], dataset: PointDataset) -> Scores:
        """Score a task in eval mode, whose outputs stand for `classes`."""
        raise NotImplementedError


def predict_clouds(
    task: SupervisedTask, dataset: PointDataset, model: Model | None = None
) -> Tensor:
    """`[len(dataset), ...]` on the CPU, by `model` or `task.predict`. Ranks share the work."""
    model = model or task.predict
    return gather_outputs(
        model(from_z_up(batch.without_labels().to(default_device()), task.up_axis))
        for batch in ordered_batches(dataset, "scoring")
    )


def gather_outputs(batches: Iterable[Tensor]) -> Tensor:
    """Join the outputs of every rank's `ordered_batches`, and refuse any that are not finite."""
    outputs = torch.cat(gather_shards([batch.cpu() for batch in batches]))
    if not outputs.isfinite().all():
        raise PcsslError("The model's outputs are not finite. Train with a lower learning rate.")
    return outputs
