"""Scoring semantic and instance segmentation, over all original points of every scene."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from pcssl.datasets import PointDataset, SceneDataset, build_dataset
from pcssl.datasets.scenes.base import require_scenes
from pcssl.datasets.transforms import TransformConfigs
from pcssl.errors import PcsslError, some
from pcssl.models.tasks import Labelling, PointGroup, SemanticSegmentation, SupervisedTask
from pcssl.registry import PROTOCOLS
from pcssl.runtime.collectives import gather_shards, shard
from pcssl.runtime.progress import track
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..metrics.base import Evaluator
from ..metrics.classification import confusion_counts
from ..metrics.scenes import class_ious, instance_overlaps, instance_scores, semantic_scores
from .base import Scores
from .size_baseline import SizeBaseline
from .supervised import SupervisedProtocol

T = TypeVar("T")
Labeller = Callable[[PointCloud], Labelling]


def score_scenes(
    label: Labeller,
    classes: Sequence[str],
    dataset: SceneDataset,
    score: Callable[[PointCloud, np.ndarray, Labelling, int], T],
    evaluator: Evaluator,
) -> tuple[list[str], list[T], dict[str, float]]:
    """Label every scene, and compare that with its true labels.

    Args:
        score: Gets the scene, its true class numbers, the prediction and the number of classes.

    Returns:
        The class names: the model's `classes`, then any that only the data has. Each scene's
        result of `score`. The scores of the evaluator's metrics.
    """
    if not set(classes) & set(dataset.classes):
        raise PcsslError(
            f"The model knows the classes {some(classes)}, and the {dataset.split} split has "
            f"{some(dataset.classes)}. Check --data and dataset.type."
        )
    names = list(dict.fromkeys([*classes, *dataset.classes]))
    numbers, results = np.array([*map(names.index, dataset.classes), -1], np.int16), []
    indices = shard(range(len(dataset)))
    for index in track(indices, "scoring", len(indices)):
        scene = dataset.scene(index)
        truth = numbers[scene.fields.get(POINT_LABELS, np.full(len(scene), -1))]
        predicted = label(scene)
        sample = dataset.make_sample(index, scene.with_fields(**{POINT_LABELS: truth}))
        added = evaluator.process(
            sample, names, point_labels=predicted.classes, labelling=predicted
        )
        results.append((score(scene, truth, predicted, len(names)), added))
    scenes, of_metrics = zip(*gather_shards(results), strict=True)
    return names, list(scenes), evaluator.compute(of_metrics, names)


def confusion_of(
    scene: PointCloud, truth: np.ndarray, predicted: Labelling, count: int
) -> np.ndarray:
    return confusion_counts(truth[truth >= 0].astype(int), predicted.classes[truth >= 0], count)


def semantic_results(confusions: Sequence[Any], classes: Sequence[str]) -> Scores:
    total = np.sum(confusions, axis=0)
    ious = class_ious(total, classes)
    details = {"classes": list(classes), "confusion": total.tolist(), "by_class": {"IoU": ious}}
    right = [float(np.trace(counts) / np.sum(counts)) for counts in confusions if np.any(counts)]
    metrics = semantic_scores(total, classes) | {f"IoU/{name}": ious[name] for name in ious}
    return Scores(metrics, details | {"right": right})


@PROTOCOLS.register_module()
class SegmentationProtocol(SupervisedProtocol):
    """mIoU from the counts of all scenes together, over the classes that occur in them.

    Points of a class that the model does not know count as wrong.

    Args:
        preprocessing: The model's preprocessing. The run supplies it.
        train: The data for the `SizeBaseline`, which is reported as `baseline/…`.
        pool_folds: Score the counts of all folds together, as S3DIS's six-fold protocol does.
    """

    task_kind: ClassVar[type[SupervisedTask]] = SemanticSegmentation
    main_key = "mIoU"
    outputs: ClassVar[tuple[str, ...]] = ("point_labels",)
    test: SceneDataset

    def __init__(
        self,
        preprocessing: TransformConfigs,
        train: Mapping[str, Any] | None = None,
        pool_folds: bool = False,
        **inherited: Any,
    ) -> None:
        super().__init__(preprocessing=preprocessing, **inherited)
        require_scenes(self.test, type(self).__name__)
        self.fitted_on = [] if train is None else [build_dataset(train, preprocessing)]
        for dataset in (*self.fitted_on, self.test) if train else ():
            require_scenes(dataset, "The baseline").require_instances()
        if pool_folds and self.evaluator.metrics:
            raise PcsslError(
                "evaluation.metrics cannot be pooled over folds. Set evaluation.pool_folds=False."
            )
        self.pools_folds = pool_folds

    def final_scores(self, task: Any, classes: Sequence[str]) -> Scores:
        scores = self.measure(task, classes, self.test)
        for train in self.fitted_on:
            baseline = SizeBaseline(require_scenes(train, "The baseline"))
            of_baseline = self.scores_of(baseline, train.classes, self.test)
            scores.metrics[f"baseline/{self.main_key}"] = of_baseline.metrics[self.main_key]
            scores.details["baseline_by_class"] = of_baseline.details["by_class"]
        return scores

    def measure(self, task: Any, classes: Sequence[str], dataset: PointDataset) -> Scores:
        scenes = require_scenes(dataset, type(self).__name__)
        scenes.require_suits(task.backbone.channels, task.backbone.voxel_size)
        return self.scores_of(lambda scene: task.label(scene, scenes.window), classes, scenes)

    def scores_of(self, label: Labeller, classes: Sequence[str], dataset: SceneDataset) -> Scores:
        names, confusions, added = score_scenes(
            label, classes, dataset, confusion_of, self.evaluator
        )
        scores = semantic_results(confusions, names)
        return replace(scores, metrics=scores.metrics | added)

    def pooled(self, details: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        classes = details[0]["classes"]
        if any(fold["classes"] != classes for fold in details):
            raise PcsslError("The folds have different classes. Set evaluation.pool_folds=False.")
        return semantic_results([fold["confusion"] for fold in details], classes).metrics


@PROTOCOLS.register_module()
class InstanceProtocol(SegmentationProtocol):
    """Average precision of the instances' masks, by ScanNet's rules.

    Args:
        least_points: Smaller instances, true or predicted, are left out.
    """

    task_kind = PointGroup
    main_key = "AP50"
    outputs = ("point_labels", "labelling")

    def __init__(self, least_points: int = 100, **inherited: Any) -> None:
        super().__init__(**inherited)
        if self.pools_folds:
            raise PcsslError("Only semantic scores are pooled. Set evaluation.pool_folds=False.")
        self.test.require_instances()
        self.least_points = least_points

    def scores_of(self, label: Labeller, classes: Sequence[str], dataset: SceneDataset) -> Scores:
        known = list(dict.fromkeys([*classes, *dataset.classes]))
        stuff = [place for place, name in enumerate(known) if name in dataset.stuff]

        def score(scene: PointCloud, truth: np.ndarray, predicted: Labelling, count: int) -> Any:
            assert predicted.instances is not None and predicted.scores is not None
            labels, ids = np.where(np.isin(truth, stuff), -1, truth), scene.fields[INSTANCES]
            overlaps = instance_overlaps(
                labels,
                ids,
                predicted.classes,
                predicted.instances,
                predicted.scores,
                self.least_points,
            )
            return confusion_of(scene, truth, predicted, count), list(overlaps)

        names, scenes, added = score_scenes(label, classes, dataset, score, self.evaluator)
        by_class = defaultdict(list)
        pairs = (pair for _, of_scene in scenes for pair in of_scene)
        for number, overlaps in sorted(pairs, key=lambda pair: pair[0]):
            by_class[names[number]].append(overlaps)
        scores = {
            name: instance_scores(of_class)
            for name, of_class in by_class.items()
            if any(overlaps.large.any() for overlaps in of_class)
        }
        if not scores:
            raise PcsslError(
                f"The {dataset.split} split has no instance of {self.least_points} points. Lower "
                "evaluation.least_points."
            )
        keys = next(iter(scores.values()))
        metrics = {key: float(np.mean([scores[name][key] for name in scores])) for key in keys}
        semantic = semantic_results([confusion for confusion, _ in scenes], names)
        details = {"by_class": {"AP50": {name: scores[name]["AP50"] for name in scores}}}
        metrics["mIoU"] = semantic.metrics["mIoU"]
        metrics |= {f"{key}/{name}": scores[name][key] for key in keys for name in scores}
        return Scores(metrics | added, details)
