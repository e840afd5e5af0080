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

from ..metrics.base import Evaluator
from ..metrics.classification import category_means, mean_ious, shape_iou
from .base import Scores
from .supervised import SupervisedProtocol

_HEIGHT_BINS = 40


class HeightBaseline:
    """Gives a point the part that is most common at its height in training shapes of its category.

    Height is measured from a shape's lowest point to its highest.
    """

    def __init__(self, train: PointDataset) -> None:
        parts = 1 + max(map(max, train.parts))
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
        preprocessing: The model's preprocessing. The run supplies it.
        train: The data for the `HeightBaseline`, which is reported as `baseline/…`.
    """

    task_kind = PartSegmentation
    main_key = "instance_mIoU"
    outputs = ("point_labels",)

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
            baseline = _scores(HeightBaseline(train), self.test, self.evaluator)
            scores.metrics.update({f"baseline/{key}": v for key, v in baseline.metrics.items()})
            scores.details["baseline_category_mIoU"] = baseline.details["category_mIoU"]
        return scores

    def measure(
        self, task: PartSegmentation, classes: Sequence[str], dataset: PointDataset
    ) -> Scores:
        if list(classes) != dataset.classes or task.parts != list(map(list, dataset.parts)):
            raise PcsslError(
                f"The model's {len(classes)} categories and their parts (model.parts) are not the "
                f"{len(dataset.classes)} of {type(dataset).__name__}. Check --data."
            )
        device = default_device()
        return _scores(
            lambda batch: task.predict(from_z_up(batch.to(device), task.up_axis)),
            dataset,
            self.evaluator,
        )


def _scores(
    predict: Callable[[PointBatch], Tensor], dataset: PointDataset, evaluator: Evaluator
) -> Scores:
    batches = []
    for batch in ordered_batches(dataset, "scoring"):
        assert batch.labels is not None and batch.point_labels is not None
        truths, predictions = (
            np.split(labels.cpu().numpy(), batch.bounds[1:-1])
            for labels in (batch.point_labels, predict(batch))
        )
        parts = [dataset.parts[category] for category in batch.labels.tolist()]
        # The predictions of a whole split are large, so they are kept only for added metrics.
        kept = predictions if evaluator.metrics else []
        batches.append((list(map(shape_iou, truths, predictions, parts)), kept))
    batches = gather_shards(batches)
    ious, categories = np.concatenate([ious for ious, _ in batches]), np.asarray(dataset.labels)
    point_labels = [labels for _, kept in batches for labels in kept]
    added = evaluator.score(dataset, dataset.classes, point_labels=point_labels)
    means = category_means(ious, categories)
    by_name = {dataset.classes[category]: mean for category, mean in means.items()}
    return Scores(mean_ious(ious, categories) | added, {"category_mIoU": by_name})
