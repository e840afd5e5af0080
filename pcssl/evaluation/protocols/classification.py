"""Scoring a classifier."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcssl.datasets import PointDataset, ordered_batches
from pcssl.datasets.loading import collate
from pcssl.errors import PcsslError, require_count
from pcssl.models.tasks import Classification
from pcssl.registry import PROTOCOLS
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import BatchGenerator, derive_seed

from ..metrics.classification import accuracies, confusion_counts
from ..statistics.robustness import Robustness, corruptions_of, robustness_metrics
from .base import Scores
from .supervised import SupervisedProtocol, gather_outputs, predict_clouds


@PROTOCOLS.register_module()
class ClassificationProtocol(SupervisedProtocol):
    """Overall and mean class accuracy, from one pass over the unaugmented clouds.

    Args:
        votes: Also average the logits of this many training views, and report `voting/…`.
        robustness: Also score corrupted clouds, and report `robustness/…`.
    """

    task_kind = Classification
    main_key = "accuracy"
    outputs = ("label", "logits")

    def __init__(self, votes: int = 0, robustness: Robustness = False, **inherited: Any) -> None:
        require_count("evaluation.votes", votes, 0)
        self.corruptions = corruptions_of(robustness)
        super().__init__(**inherited)
        self.votes = votes

    def count_passed(self, epochs: int) -> int:
        return super().count_passed(epochs) + (self.votes + len(self.corruptions)) * len(self.test)

    def final_scores(self, task: Classification, classes: Sequence[str]) -> Scores:
        if not classes:  # an imported classifier that does not say what it was trained on
            classes = self.test.classes
            if len(classes) != task.num_classes:
                raise PcsslError(
                    f"The checkpoint's model.num_classes is {task.num_classes}, but the data has "
                    f"{len(classes)} classes. Check --data and dataset.type."
                )
        scores = self.measure(task, classes, self.test)
        if self.votes:
            logits = gather_outputs(self._voted_logits(task))
            voted = _scores(logits, self.labels_in(classes, self.test), classes)
            scores.metrics.update({f"voting/{key}": value for key, value in voted.metrics.items()})
        corrupted = {}
        for corruption in track(self.corruptions, "corruptions", len(self.corruptions)):
            metrics = self.measure(task, classes, self.test.corrupted(corruption)).metrics
            corrupted[corruption] = {self.main_key: metrics[self.main_key]}
        scores.metrics.update(robustness_metrics(corrupted))
        return scores

    def measure(
        self, task: Classification, classes: Sequence[str], dataset: PointDataset
    ) -> Scores:
        truth = self.labels_in(classes, dataset)
        logits, *others = predict_clouds(task, dataset, task.logits_by_member).unbind(1)
        scores, labels = _scores(logits, truth, classes), logits.argmax(dim=1).tolist()
        for name, member in zip(task.members, others, strict=True):
            alone = _scores(member, truth, classes)
            scores.metrics.update({f"{name}/{key}": value for key, value in alone.metrics.items()})
            scores.details.setdefault("members", {})[name] = {"right": alone.details["right"]}
        scores.metrics.update(self.evaluator.score(dataset, classes, label=labels, logits=logits))
        return scores

    def _voted_logits(self, task: Classification) -> Iterator[Tensor]:
        device = default_device()
        for batch in ordered_batches(self.test, "voting"):
            votes = []
            for vote in range(self.votes):
                drawn = [
                    self.test[index, derive_seed("vote", vote, index)] for index in batch.indices
                ]
                generator = BatchGenerator(derive_seed("vote"), batch.indices, vote, vote, device)
                view = task.augment(collate(drawn).without_labels().to(device), generator)
                votes.append(task.logits(view))
            yield torch.stack(votes).mean(dim=0)


def _scores(logits: Tensor, truth: np.ndarray, classes: Sequence[str]) -> Scores:
    predicted = logits.argmax(dim=1).numpy()
    confusion = confusion_counts(truth, predicted, len(classes))
    details = {"classes": list(classes), "confusion": confusion.tolist()}
    return Scores(accuracies(confusion), details | {"right": (predicted == truth).tolist()})
