"""Tasks that choose a class for each object, or a part for each of its points."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset
from pcssl.errors import PcsslError
from pcssl.models.heads import Head, PartHead
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import BackboneOutput, PointBatch

from .mixing import PointCutMix
from .supervised import SupervisedTask, require_class_count, with_data


def _loss_and_accuracy(head: Head, logits: Tensor, labels: Tensor | None) -> dict[str, Tensor]:
    assert labels is not None
    correct = logits.argmax(dim=1) == labels
    return {"loss": head.loss(logits, labels), "accuracy": 100 * correct.float().mean()}


@MODELS.register_module()
class Classification(SupervisedTask):
    """One class for each cloud.

    Args:
        head: The config of the head on the pooled features, such as a `ClassifierHead`.
        num_classes: The number of classes. It follows from the data.
        mixing: The config of a `PointCutMix`, which acts after the augmentations.
    """

    panels = ("confusion_matrix",)
    inferencer = "ClassificationInferencer"
    exports: ClassVar[Mapping[str, str]] = {"logits": "for the metadata's classes"}
    # If several models vote: their names, in the order of `logits_by_member`.
    members: tuple[str, ...] = ()

    def __init__(
        self,
        head: Mapping[str, Any],
        num_classes: int,
        mixing: Mapping[str, Any] | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        if issubclass(MODELS.resolve(head), PartHead):
            raise PcsslError(
                f"model.head is a {head['type']}, which labels points. Use a ClassifierHead."
            )
        self.num_classes = num_classes
        self.head = self.build_head(head, out_width=num_classes)
        self.mixing = None
        if mixing is not None:
            self.mixing, self.together = MODELS.build_as(PointCutMix, mixing, "model.mixing"), 2

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        if dataset.labels is None or len(set(dataset.labels.tolist())) < 2:
            raise PcsslError(
                f"Classification needs labels of two classes or more, which the {dataset.split} "
                "split lacks. Pass --data PATH with labelled data."
            )
        count = len(dataset.classes)
        return with_data(config, "num_classes", count, f"{count} classes")

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        if self.mixing is None:
            return _loss_and_accuracy(self.head, self.logits(view), view.labels)
        view, partners, share = self.mixing(view, generator)
        logits, labels = self.logits(view), view.labels
        assert labels is not None
        first, second = (
            _loss_and_accuracy(self.head, logits, y) for y in (labels, labels[partners])
        )
        return {name: (1 - share) * first[name] + share * second[name] for name in first}

    def answers(self, view: PointBatch) -> Tensor:
        """For `pcssl predict`: the logits. A further column is above 0 for an unknown object."""
        return self.predict(view)

    def export_outputs(self, output: BackboneOutput) -> tuple[Tensor, ...]:
        return (self.head(output.pooled),)

    def logits_by_member(self, view: PointBatch) -> Tensor:
        """`[B, 1 + members, classes]`: the task's logits, then each member's. A run scores all."""
        return self.predict(view)[:, None]

    def check_checkpoint(self, checkpoint: Checkpoint, source: str | Path) -> None:
        if checkpoint.classes:
            require_class_count(checkpoint, source, self.num_classes)

    def class_names(self, checkpoint: Checkpoint) -> list[str]:
        """An imported classifier may name no classes. Their numbers then serve as names."""
        return checkpoint.classes or [str(number) for number in range(self.num_classes)]


@MODELS.register_module()
class PartSegmentation(SupervisedTask):
    """One part for each point of a cloud whose category is known.

    Args:
        head: The config of a `PartHead`.
        parts: For each category, the numbers of its parts. This follows from the data.
    """

    panels = ("category_scores", "predicted_parts")
    possible: Tensor

    def __init__(self, head: Mapping[str, Any], parts: list[list[int]], **inherited: Any) -> None:
        super().__init__(**inherited)
        self.parts = [list(numbers) for numbers in parts]
        count = 1 + max(map(max, parts))
        self.head = self.build_head(head, PartHead, num_categories=len(parts), out_width=count)
        possible = torch.tensor([[part in numbers for part in range(count)] for numbers in parts])
        self.register_buffer("possible", possible, persistent=False)

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        dataset.require_parts()
        parts = [list(numbers) for numbers in dataset.parts]
        return with_data(config, "parts", parts, f"the parts {parts}")

    def logits(self, view: PointBatch) -> Tensor:
        """`[points, parts]`, for a batch in the backbone's frame."""
        return self.head(view.without_labels(), self.backbone(view), view.labels)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        return _loss_and_accuracy(self.head, self.logits(view), view.point_labels)

    def predict(self, view: PointBatch) -> Tensor:
        """`[points]`: the best of the parts that the cloud's category has."""
        possible = view.per_point(self.possible[view.labels])
        return self.logits(view).masked_fill(~possible, -torch.inf).argmax(dim=1)
