"""What the downstream tasks share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor

from pcssl.checkpoint import Checkpoint, damaged
from pcssl.errors import PcsslError
from pcssl.models.adapters import attach_adapter
from pcssl.structures import PointBatch

from .base import Task


class SupervisedTask(Task):
    """A task that learns from labels or targets. A subclass builds a head and writes `loss`.

    Args:
        frozen: Train the head alone. The backbone keeps its weights and its statistics.
        adapter: The config of an `Adapter`, such as `LoRA`, which is added once the pre-trained
            weights are loaded. Only it and the head train. The control trains whole, without it.
    """

    uses_labels = True
    feature_panels: ClassVar[tuple[str, ...]] = ()  # its predictions say more than its features

    def __init__(
        self, frozen: bool = False, adapter: Mapping[str, Any] | None = None, **inherited: Any
    ) -> None:
        super().__init__(**inherited)
        self.frozen, self.adapter = frozen, adapter
        if frozen:
            self.backbone.freeze()

    def wrap_backbone(self) -> None:
        attach_adapter(self.backbone, self.adapter)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def logits(self, view: PointBatch) -> Tensor:
        """The head's raw outputs, for a batch in the backbone's frame."""
        return self.head(self.backbone(view).pooled)

    def predict(self, view: PointBatch) -> Tensor:
        """What scoring and `pcssl predict` use of a task on objects. By default `logits`."""
        return self.logits(view)


def with_data(config: Mapping[str, Any], key: str, value: Any, meaning: str) -> dict[str, Any]:
    """The model's config with `key` set to the data's `value`. Refuses any other value there.

    Args:
        meaning: The value in words, for the error message.
    """
    configured = config.get(key)
    if configured is not None and configured != value:
        raise PcsslError(
            f"model.{key} is {configured}, but the data has {meaning}. Remove the setting, which "
            "follows from the data, or check --data."
        )
    return {**config, key: value}


def require_class_count(checkpoint: Checkpoint, source: str | Path, count: int) -> None:
    """Refuse a checkpoint that does not name each of the `count` classes that it predicts."""
    named = len(checkpoint.classes)
    if named != count:
        raise damaged(source, f"it names {named} classes, and its model predicts {count}")
