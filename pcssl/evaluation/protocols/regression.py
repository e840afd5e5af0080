"""Scoring predicted numbers."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from pcssl.datasets import PointDataset
from pcssl.models.tasks.regression import Regression, require_values
from pcssl.registry import PROTOCOLS

from ..metrics.direction import ScoreKind
from .base import Scores
from .supervised import SupervisedProtocol, predict_clouds


@PROTOCOLS.register_module()
class RegressionProtocol(SupervisedProtocol):
    """Mean absolute error, root mean squared error and R², from one pass over the clouds.

    `baseline/…` are the scores of always predicting the mean of the training targets.
    """

    task_kind = Regression
    main_key = "MAE"
    kinds: ClassVar[Mapping[str, ScoreKind]] = {
        "MAE": ScoreKind(higher_is_better=False),
        "RMSE": ScoreKind(higher_is_better=False),
        "R2": ScoreKind(higher_is_better=True),
    }
    outputs = ("value",)

    def require_labels(self, dataset: PointDataset) -> None:
        require_values(dataset)

    def final_scores(self, task: Regression, classes: Sequence[str]) -> Scores:
        scores = self.measure(task, classes, self.test)
        baseline = _errors(require_values(self.test), float(task.target_mean))
        scores.metrics.update({f"baseline/{key}": value for key, value in baseline.items()})
        return scores

    def measure(self, task: Regression, classes: Sequence[str], dataset: PointDataset) -> Scores:
        truth, predicted = require_values(dataset), predict_clouds(task, dataset).numpy()
        details = {
            "true": truth.tolist(),
            "predicted": predicted.tolist(),
            "per_cloud": {"MAE": np.abs(predicted - truth).tolist()},
        }
        added = self.evaluator.score(dataset, value=predicted)
        return Scores(_errors(truth, predicted) | added, details)


def _errors(truth: np.ndarray, predicted: np.ndarray | float) -> dict[str, float]:
    """R² is left out if all true values are equal, since it is then undefined."""
    errors = predicted - truth
    squared_error = float(np.mean(errors**2))
    scores = {"MAE": float(np.abs(errors).mean()), "RMSE": squared_error**0.5}
    if np.ptp(truth) > 0:
        scores["R2"] = 1 - squared_error / float(truth.var())
    return scores
