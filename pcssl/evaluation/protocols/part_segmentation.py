"""Scoring part segmentation, beside a baseline that knows only category and height."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcssl.datasets import PointDataset, build_dataset, ordered_batches
from pcssl.datasets.transforms import TransformConfigs
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.errors import PcsslError
from pcssl.models.tasks import PartSegmentation
from pcssl.registry import PROTOCOLS
from pcssl.runtime.collectives import gather_shards
from pcssl.runtime.devices import default_device
from pcssl.structures import PointBatch

from ..metrics.classification import category_means, mean_ious, shape_iou
from .base import Scores
from .supervised import SupervisedProtocol

_HEIGHT_BINS = 40


class HeightBaseline:
    """Gives a point the part that is most common at its height in training shapes of its category.

    Height is measured from a shape's lowest point to its highest.
    """

    def __init__(self, train: PointDataset) -> None:
        parts = 1 + max(max(own) for own in train.parts)
        counts = torch.zeros(len(train.parts) * _HEIGHT_BINS, parts, dtype=torch.long)
        for batch in ordered_batches(train, "height baseline"):
            assert batch.point_labels is not None
            counts.index_put_((self._cells(batch), batch.point_labels), torch.tensor(1), True)
        counts = torch.stack(gather_shards([counts])).sum(dim=0).view(-1, _HEIGHT_BINS, parts)
        # A tie, as at a height that no training point had, goes to the category's commonest part.
        shares = counts.sum(dim=1, keepdim=True).double() / (1 + counts.sum())
        self.choices = (counts + shares).argmax(dim=2).flatten()

    def __call__(self, batch: PointBatch) -> Tensor:
        return self.choices[self._cells(batch)]

    @staticmethod
    def _cells(batch: PointBatch) -> Tensor:
        assert batch.labels is not None
        heights = [
            (z - z.min()) / (z.max() - z.min()).clamp(min=1e-12)
            for z in batch.coords[:, 2].split(batch.sizes)
        ]
        bins = (torch.cat(heights) * _HEIGHT_BINS).long().clamp(max=_HEIGHT_BINS - 1)
        return batch.per_point(batch.labels) * _HEIGHT_BINS + bins


@PROTOCOLS.register_module()
class PartSegmentationProtocol(SupervisedProtocol):
    """Instance and class mIoU over the preprocessed points, as on ShapeNetPart.

    Args:
        train: The data for the `HeightBaseline`, which is reported as `baseline/…`.
    """

    task_kind = PartSegmentation
    main_key = "instance_mIoU"

    def __init__(
        self,
        preprocessing: TransformConfigs,
        train: Mapping[str, Any] | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(preprocessing=preprocessing, **inherited)
        self.fitted_on = [] if train is None else [build_dataset(train, preprocessing)]
        for dataset in (self.test, *self.fitted_on):
            dataset.require_parts()

    def final_scores(self, task: PartSegmentation, classes: Sequence[str]) -> Scores:
        scores = self.measure(task, classes, self.test)
        for train in self.fitted_on:
            baseline = _scores(HeightBaseline(train), self.test)
            scores.metrics.update({f"baseline/{key}": v for key, v in baseline.metrics.items()})
            scores.details["baseline_category_mIoU"] = baseline.details["category_mIoU"]
        return scores

    def measure(
        self, task: PartSegmentation, classes: Sequence[str], dataset: PointDataset
    ) -> Scores:
        if list(classes) != dataset.classes or task.parts != [list(own) for own in dataset.parts]:
            raise PcsslError(
                f"The model's {len(classes)} categories and their parts (model.parts) are not the "
                f"{len(dataset.classes)} of {type(dataset).__name__}. Check --data."
            )
        device = default_device()
        return _scores(
            lambda batch: task.predict(from_z_up(batch.to(device), task.up_axis)), dataset
        )


def _scores(predict: Callable[[PointBatch], Tensor], dataset: PointDataset) -> Scores:
    own = []
    for batch in ordered_batches(dataset, "scoring"):
        assert batch.labels is not None and batch.point_labels is not None
        truths, predictions = (
            batch.point_labels.split(batch.sizes),
            predict(batch).cpu().split(batch.sizes),
        )
        own.append(
            [
                shape_iou(truth.numpy(), predicted.numpy(), dataset.parts[category])
                for truth, predicted, category in zip(
                    truths, predictions, batch.labels.tolist(), strict=True
                )
            ]
        )
    ious, categories = np.concatenate(gather_shards(own)), np.asarray(dataset.labels)
    means = {dataset.classes[each]: mean for each, mean in category_means(ious, categories).items()}
    return Scores(mean_ious(ious, categories), {"category_mIoU": means})
