"""Scoring semantic and instance segmentation, over all original points of every scene."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from pcssl.datasets import PointDataset, SceneDataset, build_dataset
from pcssl.datasets.scenes.base import require_scenes
from pcssl.datasets.transforms import TransformConfigs
from pcssl.errors import PcsslError, some
from pcssl.models.tasks import Labelling, PointGroup, SemanticSegmentation, SupervisedTask
from pcssl.registry import PROTOCOLS
from pcssl.runtime.collectives import gather_shards, shard
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..metrics.base import Evaluator
from ..metrics.blocks import block_counts, spatial_blocks
from ..metrics.classification import confusion_counts
from ..metrics.error_maps import error_map
from ..metrics.scenes import class_ious, instance_overlaps, instance_scores, semantic_scores
from .base import Scores
from .size_baseline import SizeBaseline
from .supervised import SupervisedProtocol

T = TypeVar("T")
Labeller = Callable[[PointCloud], Labelling]

_MOST_MAPS = 12


def scored_classes(classes: Sequence[str], dataset: SceneDataset) -> list[str]:
    """The model's `classes`, then any that only the data has."""
    if not set(classes) & set(dataset.classes):
        raise PcsslError(
            f"The model knows the classes {some(classes)}, and the {dataset.split} split has "
            f"{some(dataset.classes)}. Check --data and dataset.type."
        )
    return list(dict.fromkeys([*classes, *dataset.classes]))


def score_scenes(
    label: Labeller,
    names: Sequence[str],
    dataset: SceneDataset,
    score: Callable[[int, PointCloud, np.ndarray, Labelling], T],
    evaluator: Evaluator,
) -> tuple[list[T], dict[str, float]]:
    """Label every scene, and compare that with its true labels.

    Args:
        names: The `scored_classes`.
        score: Gets the scene's index, the scene, its true class numbers and the prediction.

    Returns:
        Each scene's result of `score`, and the scores of the evaluator's metrics.
    """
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
        results.append((score(index, scene, truth, predicted), added))
    scenes, of_metrics = zip(*gather_shards(results), strict=True)
    return list(scenes), evaluator.compute(of_metrics, names)


def confusion_of(truth: np.ndarray, predicted: np.ndarray, count: int) -> np.ndarray:
    return confusion_counts(truth[truth >= 0].astype(int), predicted[truth >= 0], count)


def semantic_results(confusions: Sequence[Any], classes: Sequence[str]) -> Scores:
    total = np.sum(confusions, axis=0)
    ious = class_ious(total, classes)
    details = {"classes": list(classes), "confusion": total.tolist(), "by_class": {"IoU": ious}}
    right = [float(np.trace(counts) / np.sum(counts)) for counts in confusions if np.any(counts)]
    metrics = semantic_scores(total, classes) | {f"IoU/{name}": ious[name] for name in ious}
    return Scores(metrics, details | {"right": right})


class _Tally(NamedTuple):
    """One model's counts on one scene."""

    confusion: np.ndarray
    blocks: list[list[list[int]]]

    @classmethod
    def of(
        cls, truth: np.ndarray, predicted: Labelling, blocks: Sequence[np.ndarray], count: int
    ) -> "_Tally":
        confusions = [confusion_of(truth[rows], predicted.classes[rows], count) for rows in blocks]
        total = sum(confusions, np.zeros((count, count), int))
        return cls(total, [block_counts(confusion) for confusion in confusions])


def _tallied_results(tallies: Sequence[_Tally], names: Sequence[str]) -> Scores:
    scores = semantic_results([tally.confusion for tally in tallies], names)
    scores.details["blocks"] = [block for tally in tallies for block in tally.blocks]
    return scores


def score_semantics(
    label: Labeller,
    classes: Sequence[str],
    dataset: SceneDataset,
    evaluator: Evaluator,
    members: Mapping[str, Labeller] | None = None,
) -> Scores:
    """The semantic scores of `label`, and each of the `members`' mIoU. Reads each scene once."""
    names, members = scored_classes(classes, dataset), members or {}
    mapped = derive_rng("maps").permutation(len(dataset))[:_MOST_MAPS]

    def score(index: int, scene: PointCloud, truth: np.ndarray, predicted: Labelling) -> Any:
        labelled = np.flatnonzero(truth >= 0)
        parts = spatial_blocks(scene.points[labelled, :2], dataset.window.voxel_size, len(dataset))
        tally = partial(_Tally.of, truth, blocks=[labelled[p] for p in parts], count=len(names))
        tallies = [tally(predicted), *(tally(member(scene)) for member in members.values())]
        if index not in mapped or not len(labelled):
            return tallies, None
        errors = error_map(scene.points, truth, predicted.classes)
        return tallies, {"scene": dataset.ids[index], **errors}

    scenes, added = score_scenes(label, names, dataset, score, evaluator)
    tallies, maps = zip(*scenes, strict=True)
    model, *alone = (_tallied_results(tally, names) for tally in zip(*tallies, strict=True))
    metrics, details = {"mIoU": model.metrics["mIoU"]}, model.details
    for name, member in zip(members, alone, strict=True):
        metrics[f"{name}/mIoU"] = member.metrics["mIoU"]
        kept = {key: member.details[key] for key in ("by_class", "blocks")}
        details.setdefault("members", {})[name] = kept
    return Scores(metrics | model.metrics | added, details | {"error_maps": [*filter(None, maps)]})


@PROTOCOLS.register_module()
class SegmentationProtocol(SupervisedProtocol):
    """mIoU from the counts of all scenes together, over the classes that occur in them.

    Points of a class that the model does not know count as wrong. If several models vote, each
    of the task's `members` is also scored alone, as `<name>/mIoU`.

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
        if members := task.members():
            scenes = self._suited(task, self.test)
            label, *alone = (_in_windows(f, scenes) for f in (task.label, *members.values()))
            labellers = dict(zip(members, alone, strict=True))
            scores = score_semantics(label, classes, scenes, self.evaluator, labellers)
        else:
            scores = self.measure(task, classes, self.test)
        for train in self.fitted_on:
            baseline = SizeBaseline(require_scenes(train, "The baseline"))
            of_baseline = self.scores_of(baseline, train.classes, self.test)
            scores.metrics[f"baseline/{self.main_key}"] = of_baseline.metrics[self.main_key]
            scores.details["baseline_by_class"] = of_baseline.details["by_class"]
        return scores

    def measure(self, task: Any, classes: Sequence[str], dataset: PointDataset) -> Scores:
        scenes = self._suited(task, dataset)
        return self.scores_of(_in_windows(task.label, scenes), classes, scenes)

    def _suited(self, task: Any, dataset: PointDataset) -> SceneDataset:
        scenes = require_scenes(dataset, type(self).__name__)
        scenes.require_suits(task.backbone.channels, task.backbone.voxel_size)
        return scenes

    def scores_of(self, label: Labeller, classes: Sequence[str], dataset: SceneDataset) -> Scores:
        return score_semantics(label, classes, dataset, self.evaluator)

    def pooled(self, details: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        classes = details[0]["classes"]
        if any(fold["classes"] != classes for fold in details):
            raise PcsslError("The folds have different classes. Set evaluation.pool_folds=False.")
        return semantic_results([fold["confusion"] for fold in details], classes).metrics


def _in_windows(label: Callable[..., Labelling], scenes: SceneDataset) -> Labeller:
    return lambda scene: label(scene, scenes.window)


@PROTOCOLS.register_module()
class InstanceProtocol(SegmentationProtocol):
    """Average precision of the instances' masks, by ScanNet's rules.

    Args:
        least_points: Smaller instances, true or predicted, are left out.
        excuses_stuff: A false instance on the ground or on a wall does not count, as in ScanNet.
    """

    task_kind = PointGroup
    main_key = "AP50"
    outputs = ("point_labels", "labelling")

    def __init__(
        self, least_points: int = 100, excuses_stuff: bool = True, **inherited: Any
    ) -> None:
        super().__init__(**inherited)
        if self.pools_folds:
            raise PcsslError("Only semantic scores are pooled. Set evaluation.pool_folds=False.")
        self.test.require_instances()
        self.least_points, self.excuses_stuff = least_points, excuses_stuff

    def scores_of(self, label: Labeller, classes: Sequence[str], dataset: SceneDataset) -> Scores:
        names = scored_classes(classes, dataset)
        stuff = [place for place, name in enumerate(names) if name in dataset.stuff]

        def score(index: int, scene: PointCloud, truth: np.ndarray, predicted: Labelling) -> Any:
            assert predicted.instances is not None and predicted.scores is not None
            is_stuff = np.isin(truth, stuff)
            labels = np.where(is_stuff & self.excuses_stuff, -1, truth)
            ids = np.where(is_stuff, -1, scene.fields[INSTANCES])
            overlaps = instance_overlaps(
                labels,
                ids,
                predicted.classes,
                predicted.instances,
                predicted.scores,
                self.least_points,
            )
            return confusion_of(truth, predicted.classes, len(names)), list(overlaps)

        scenes, added = score_scenes(label, names, dataset, score, self.evaluator)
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
