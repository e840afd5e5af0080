"""The task that predicts a number for each object."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pcssl.datasets import PointDataset
from pcssl.errors import PcsslError, require_positive
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import BackboneOutput, PointBatch

from .supervised import SupervisedTask, with_data


@MODELS.register_module()
class Regression(SupervisedTask):
    """One real number for each cloud.

    The head learns standardised targets, so that one learning rate suits values in any unit.

    Args:
        head: The config of the head on the pooled features, such as an `MLPProjector`.
        target_mean, target_std: The mean and the standard deviation of the training targets. They
            follow from the data.
    """

    panels = ("predicted_values",)
    inferencer = "RegressionInferencer"
    exports: ClassVar[Mapping[str, str]] = {"value": "in float64 and in the unit of the labels"}
    target_mean: Tensor
    target_std: Tensor

    def __init__(
        self, head: Mapping[str, Any], target_mean: float, target_std: float, **inherited: Any
    ) -> None:
        super().__init__(**inherited)
        require_positive(target_std=target_std)
        self.head = self.build_head(head, out_width=1)
        # In float64, so that a large mean does not round away the differences between values.
        for name, value in (("target_mean", target_mean), ("target_std", target_std)):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64), persistent=False)

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        targets = require_values(dataset)
        if np.ptp(targets.astype(np.float32)) == 0:  # as a batch holds them
            raise PcsslError(
                f"Every value in the {dataset.split} split is {targets[0]:.7g} to seven digits, so "
                "there is nothing to learn. Check the labels, or subtract their common offset."
            )
        mean, std = float(targets.mean()), float(targets.std())
        config = with_data(config, "target_mean", mean, f"the mean {mean}")
        return with_data(config, "target_std", std, f"the standard deviation {std}")

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        assert view.targets is not None
        standardized = (view.targets.double() - self.target_mean) / self.target_std
        return {"loss": self.head.loss(self.logits(view)[:, 0], standardized.float())}

    def predict(self, view: PointBatch) -> Tensor:
        """`[B]` in float64, in the unit of the labels."""
        return self.export_outputs(self.backbone(view))[0]

    def export_outputs(self, output: BackboneOutput) -> tuple[Tensor, ...]:
        return (self.head(output.pooled)[:, 0].double() * self.target_std + self.target_mean,)


def require_values(dataset: PointDataset) -> np.ndarray:
    """The dataset's `[clouds]` targets. Refuses a dataset without one number for each cloud."""
    if dataset.targets is None or dataset.targets.ndim != 1:
        raise PcsslError(
            f"Regression needs one number for each cloud, which the {dataset.split} split lacks. "
            "List them in a labels.csv with the columns file and value, and set "
            "dataset.label_type=number."
        )
    return dataset.targets
