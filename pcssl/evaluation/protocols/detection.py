"""Scoring detectors, on whole scenes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch

from pcssl import ops
from pcssl.datasets import BoxDataset, PointDataset
from pcssl.datasets.boxes.base import require_boxes
from pcssl.errors import PcsslError, some
from pcssl.models.tasks import Detection, SupervisedTask
from pcssl.registry import PROTOCOLS
from pcssl.runtime.collectives import gather_shards, shard
from pcssl.runtime.progress import logger, track
from pcssl.structures import Boxes, PointCloud

from ..metrics.boxes import BestMatches, MatchTable, count_valid_gt, indoor_scores
from .base import Scores
from .supervised import SupervisedProtocol

_THRESHOLDS = (0.25, 0.5)
_ROWS_AT_ONCE = 512

T = TypeVar("T", MatchTable, BestMatches)
MatchTables = Mapping[Any, Sequence[MatchTable]]


@PROTOCOLS.register_module()
class DetectionProtocol(SupervisedProtocol):
    """VoteNet's protocol: AP and recall at an IoU of 0.25 and 0.5, over the classes that occur."""

    task_kind: ClassVar[type[SupervisedTask]] = Detection
    main_key = "mAP@0.25"
    outputs = ("boxes",)
    test: BoxDataset

    def require_labels(self, dataset: PointDataset) -> None:
        scenes = require_boxes(dataset, type(self).__name__)
        scenes.require_points_in_boxes()
        if not scenes.all_boxes():
            logger.warning(f"Warning: there is no object in the {scenes}, so its scores will be 0.")

    @staticmethod
    def labels_in(classes: Sequence[str], dataset: PointDataset) -> np.ndarray:
        """For each of the dataset's classes, its number in the model's `classes`."""
        scenes = require_boxes(dataset, "Scoring")
        places = np.array(
            [classes.index(name) if name in classes else -1 for name in scenes.classes]
        )
        for row in scenes.rows.tolist() if (places < 0).any() else ():
            labels = (scenes.stored_boxes(row) or Boxes.of()).labels.numpy()
            if unknown := np.flatnonzero(places[labels] < 0).tolist():
                box = unknown[0]
                raise PcsslError(
                    f"{scenes.box_source(row, box)} has the class {scenes.classes[labels[box]]!r}, "
                    f"and the model knows only {some(classes, 20)}. Mend it, or check --data."
                )
        return places

    def measure(self, task: Any, classes: Sequence[str], dataset: PointDataset) -> Scores:
        scenes = require_boxes(dataset, type(self).__name__)
        scenes.require_channels(task.backbone.channels)
        task.check_data(scenes)
        return self.scores_of(
            lambda scene: task.detect(scene, scenes.window, every_class=True), classes, scenes
        )

    def scores_of(
        self, detect: Callable[[PointCloud], Boxes], classes: Sequence[str], dataset: BoxDataset
    ) -> Scores:
        """Score any function from a scene to scored boxes, whose labels index `classes`."""
        places, results = torch.from_numpy(self.labels_in(classes, dataset)), []
        indices = shard(range(len(dataset)))
        for index in track(indices, "scoring", len(indices)):
            scene = dataset.scene(index)
            assert scene.boxes is not None
            truth = replace(scene.boxes, labels=places[scene.boxes.labels])
            predicted = detect(scene)
            plain = {name: _nearest(predicted, truth, label) for label, name in enumerate(classes)}
            best, row = _likeliest(predicted), int(dataset.rows[index])
            tables = dict(self.benchmark_meetings(best, truth, classes, dataset, row))
            sample = dataset.make_sample(index, replace(scene, boxes=truth))
            results.append((plain, tables, self.evaluator.process(sample, classes, boxes=best)))
        plain_scenes, benchmark_scenes, of_metrics = zip(*gather_shards(results), strict=True)
        scores = _indoor_results(plain_scenes)
        metrics = self.benchmark_metrics(_by_key(benchmark_scenes)) | scores.metrics
        # The means first, since a list of every class is long.
        means = {key: value for key, value in metrics.items() if key.startswith("m")}
        return Scores(means | self.evaluator.compute(of_metrics, classes) | metrics, scores.details)

    def benchmark_meetings(
        self, predicted: Boxes, truth: Boxes, classes: Sequence[str], dataset: Any, row: int
    ) -> Iterator[tuple[Hashable, MatchTable]]:
        """For a benchmark with rules of its own: one scene's part in each of its scores."""
        return iter(())

    def benchmark_metrics(self, tables: MatchTables) -> dict[str, float]:
        """Those scores, from the parts of all scenes."""
        return {}


def _nearest(predicted: Boxes, truth: Boxes, label: int) -> BestMatches:
    predicted, truth = predicted[predicted.labels == label], truth[truth.labels == label]
    assert predicted.scores is not None
    blocks = (
        ops.box_iou(block, truth.values).numpy() for block in predicted.values.split(_ROWS_AT_ONCE)
    )
    return BestMatches.of(predicted.scores.numpy(), blocks)


def _likeliest(predicted: Boxes) -> Boxes:
    """Keep only the best class of each box, as `predict` does."""
    assert predicted.scores is not None
    predicted = predicted[predicted.scores.argsort(descending=True, stable=True)]
    _, best_rows, box_ids = np.unique(
        predicted.values.numpy(), axis=0, return_index=True, return_inverse=True
    )
    return predicted[predicted.labels == predicted.labels[best_rows[box_ids.ravel()]]]


def _by_key(scenes: Sequence[Mapping[Any, T]]) -> dict[Any, list[T]]:
    tables = defaultdict(list)
    for key, table in (item for scene in scenes for item in scene.items()):
        tables[key].append(table)
    return dict(tables)


def _classes_that_occur(
    scenes: Sequence[Mapping[str, BestMatches]],
) -> dict[str, list[BestMatches]]:
    return {name: parts for name, parts in _by_key(scenes).items() if count_valid_gt(parts)}


def _indoor_results(scenes: Sequence[Mapping[str, BestMatches]]) -> Scores:
    by_class, metrics = _classes_that_occur(scenes), dict[str, float]()
    for threshold in _THRESHOLDS:
        scores = {name: indoor_scores(parts, threshold) for name, parts in by_class.items()}
        for column, (mean, single) in enumerate((("mAP", "AP"), ("mAR", "recall"))):
            values = {f"{single}@{threshold}/{name}": pair[column] for name, pair in scores.items()}
            metrics |= {f"{mean}@{threshold}": fmean(values.values() or [0]), **values}
    loose = f"AP@{_THRESHOLDS[0]}"
    right = [
        fmean(indoor_scores(parts, _THRESHOLDS[0])[0] for parts in present.values()) / 100
        for scene in scenes
        if (present := _classes_that_occur([scene]))
    ]
    bars = {loose: {name: metrics[f"{loose}/{name}"] for name in by_class}}
    return Scores(metrics, {"by_class": bars, "right": right} if by_class else {})
