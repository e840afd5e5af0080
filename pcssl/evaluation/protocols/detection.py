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

from ..metrics.boxes import Meeting, Nearest, count_wanted, indoor_scores
from .base import Scores
from .supervised import SupervisedProtocol

_THRESHOLDS = (0.25, 0.5)
_ROWS_AT_ONCE = 512

T = TypeVar("T", Meeting, Nearest)
Meetings = Mapping[Any, Sequence[Meeting]]


@PROTOCOLS.register_module()
class DetectionProtocol(SupervisedProtocol):
    """VoteNet's: AP and recall at an IoU of 0.25 and 0.5, over the classes that occur."""

    task_kind: ClassVar[type[SupervisedTask]] = Detection
    main_key = "mAP@0.25"
    test: BoxDataset

    def require_labels(self, dataset: PointDataset) -> None:
        scenes = require_boxes(dataset, type(self).__name__)
        scenes.require_points_in_boxes()
        if not scenes.all_boxes():
            logger.warning(f"Warning: there is no object in the {scenes}, so its scores will be 0.")

    @staticmethod
    def labels_in(classes: Sequence[str], dataset: PointDataset) -> np.ndarray:
        """The place in the model's `classes` of each of the data's."""
        scenes = require_boxes(dataset, "Scoring")
        places = np.array([classes.index(e) if e in classes else -1 for e in scenes.classes])
        for row in scenes.rows.tolist() if (places < 0).any() else ():
            labels = (scenes.stored_boxes(row) or Boxes.of()).labels.numpy()
            for box in np.flatnonzero(places[labels] < 0).tolist():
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
        """Of any function from a scene to scored boxes, whose labels are places in `classes`."""
        places, own = torch.from_numpy(self.labels_in(classes, dataset)), []
        indices = shard(range(len(dataset)))
        for index in track(indices, "scoring", len(indices)):
            scene = dataset.scene(index)
            assert scene.boxes is not None
            truth, found = replace(scene.boxes, labels=places[scene.boxes.labels]), detect(scene)
            plain = {name: _nearest(found, truth, label) for label, name in enumerate(classes)}
            given = _likeliest(found), truth, classes, dataset, int(dataset.rows[index])
            own.append((plain, dict(self.benchmark_meetings(*given))))
        plain_scenes, benchmark_scenes = zip(*gather_shards(own), strict=True)
        scores = _indoor_results(plain_scenes)
        metrics = self.benchmark_metrics(_by_key(benchmark_scenes)) | scores.metrics
        # The means first, since a list of every class is long.
        return replace(scores, metrics=dict(sorted(metrics.items(), key=lambda e: e[0][0] != "m")))

    def benchmark_meetings(
        self, found: Boxes, truth: Boxes, classes: Sequence[str], dataset: Any, row: int
    ) -> Iterator[tuple[Hashable, Meeting]]:
        """For a benchmark with rules of its own: one scene's part in each of its scores."""
        return iter(())

    def benchmark_metrics(self, meetings: Meetings) -> dict[str, float]:
        """Those scores, from the parts of all scenes."""
        return {}


def _nearest(found: Boxes, truth: Boxes, label: int) -> Nearest:
    found, truth = found[found.labels == label], truth[truth.labels == label]
    assert found.scores is not None
    blocks = (ops.box_iou(each, truth.values).numpy() for each in found.values.split(_ROWS_AT_ONCE))
    return Nearest.of(found.scores.numpy(), blocks)


def _likeliest(found: Boxes) -> Boxes:
    """Each box as its best class alone, as `predict` gives it."""
    assert found.scores is not None
    found = found[found.scores.argsort(descending=True, stable=True)]
    _, best_rows, box_ids = np.unique(
        found.values.numpy(), axis=0, return_index=True, return_inverse=True
    )
    return found[found.labels == found.labels[best_rows[box_ids.ravel()]]]


def _by_key(scenes: Sequence[Mapping[Any, T]]) -> dict[Any, list[T]]:
    meetings = defaultdict(list)
    for key, meeting in (item for scene in scenes for item in scene.items()):
        meetings[key].append(meeting)
    return dict(meetings)


def _classes_that_occur(scenes: Sequence[Mapping[str, Nearest]]) -> dict[str, list[Nearest]]:
    return {name: parts for name, parts in _by_key(scenes).items() if count_wanted(parts)}


def _indoor_results(scenes: Sequence[Mapping[str, Nearest]]) -> Scores:
    by_class, metrics = _classes_that_occur(scenes), dict[str, float]()
    for threshold in _THRESHOLDS:
        scores = {name: indoor_scores(own, threshold) for name, own in by_class.items()}
        for column, (mean, each) in enumerate((("mAP", "AP"), ("mAR", "recall"))):
            own = {f"{each}@{threshold}/{name}": pair[column] for name, pair in scores.items()}
            metrics |= {f"{mean}@{threshold}": fmean(own.values() or [0]), **own}
    loose = f"AP@{_THRESHOLDS[0]}"
    right = [
        fmean(indoor_scores(own, _THRESHOLDS[0])[0] for own in present.values()) / 100
        for scene in scenes
        if (present := _classes_that_occur([scene]))
    ]
    bars = {loose: {name: metrics[f"{loose}/{name}"] for name in by_class}}
    return Scores(metrics, {"by_class": bars, "right": right} if by_class else {})
