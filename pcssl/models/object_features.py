"""The hand-made features of objects in named groups, and which of those a dataset's labels need."""

from collections.abc import Collection, Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from pcssl.datasets import PointDataset
from pcssl.datasets.loading import batches_of
from pcssl.datasets.subsets import cross_validation_folds, most_of_each_class
from pcssl.datasets.transforms import NormalizeKeepingSize
from pcssl.errors import PcsslError
from pcssl.ops.points import descriptors
from pcssl.runtime.devices import autocast
from pcssl.runtime.progress import track
from pcssl.structures import PointBatch

# Each group's width. `size` is `box` in the files' unit, and `heading` changes with a turn about z.
WIDTHS = {"box": 31, "shape": 65, "heading": 30, "size": 31, "count": 2, "intensity": 10}
WIDTHS["color"] = 3 * WIDTHS["intensity"]
# The groups that read a channel of their own name, and its width.
CHANNELS = {"size": 1, "count": 1, "intensity": 1, "color": 3}

_TREES, _EXAMPLES = 48, 1000  # of the forests that compare groups
# A further input must gain this many standard errors. To miss that size matters costs the most.
_SURE, _SURE_OF_SIZE = 1.5, 0.5
_LEAST_SPREAD = 1.1  # from the smallest size or count to the largest, or the files are normalised
# By a dataset's preprocessing, which its subsets share: the features of each stored row.
_KNOWN: WeakKeyDictionary[object, dict[int, dict[str, Tensor]]] = WeakKeyDictionary()


def describe(batch: PointBatch, groups: Collection[str]) -> dict[str, Tensor]:
    """Each group's `[B, width]` features, or the `gradients`, in float32. The clouds have z up."""
    if not batch.is_dense:
        each = [describe(batch.select([place]), groups) for place in range(len(batch))]
        return {name: torch.cat([cloud[name] for cloud in each]) for name in groups}
    with autocast(batch.coords.device, torch.float32):
        points = batch.dense()
        points = points - points.mean(dim=1, keepdim=True)
        radii = points.square().sum(dim=2).amax(dim=1, keepdim=True).sqrt().clamp(min=1e-12)
        points = points / radii[..., None]
        boxed, sides = descriptors.in_upright_box(points)
        ratios, lengths = descriptors.upright_features(boxed, sides)
        box = [
            torch.ones_like(radii),
            lengths,
            descriptors.spreads(points),
            sides.norm(dim=1, keepdim=True),
        ]

        def group(name: str) -> list[Tensor]:
            if name in ("intensity", "color"):
                return [descriptors.value_features(v, boxed) for v in batch.dense(name).unbind(2)]
            if name == "size":
                return [columns * batch.dense(name)[:, 0] for columns in box]
            if name == "count":
                counts = batch.dense(name)[:, 0]
                return [counts, counts / (sides[:, :1] * sides[:, 2:] + 1e-2)]
            if name == "gradients":
                return [descriptors.gradient_grid(descriptors.squared_up(points))]
            if name == "shape":
                return [ratios, descriptors.free_features(points)]
            return [descriptors.fixed_features(points)] if name == "heading" else box

        return {name: torch.cat(group(name), dim=1) for name in groups}


def features_of(dataset: PointDataset) -> dict[str, Tensor]:
    """`describe` for each sample, with every group whose channel all of them have."""
    known, rows = _KNOWN.setdefault(dataset.preprocessing, {}), dataset.rows.tolist()
    new = [index for index, row in enumerate(rows) if row not in known]
    for batch in track(batches_of(dataset, new), "features", -(-len(new) // dataset.pass_size)):
        widths = {name: values.shape[1] for name, values in batch.channels.items()}
        groups = describe(
            batch,
            [name for name in WIDTHS if name not in CHANNELS or widths.get(name) == CHANNELS[name]],
        )
        for place, index in enumerate(batch.indices):
            known[rows[index]] = {name: values[place] for name, values in groups.items()}
    shared = [name for name in WIDTHS if all(name in known[row] for row in rows)]
    return {name: torch.stack([known[row][name] for row in rows]) for name in shared}


def choose_groups(dataset: PointDataset) -> list[str]:
    """Those with which a forest predicts held-out labels best.

    Later files must have whatever is chosen besides xyz, and in the same unit. So size, count,
    intensity and colour are taken only for a clear gain.
    """
    few = most_of_each_class(dataset, max(5, _EXAMPLES // len(dataset.classes)))
    features = {name: values.numpy() for name, values in features_of(few).items()}
    offered = [name for name in CHANNELS if _is_usable(dataset, name, features.get(name))]
    keeps_size = any(isinstance(t, NormalizeKeepingSize) for t in dataset.preprocessing.transforms)
    core = ["size" if keeps_size and "size" in features else "box"]
    if not (folds := cross_validation_folds(few)):
        return [*core, "shape", "heading"]
    assert few.labels is not None
    labels, scored = few.labels, np.concatenate(folds)
    weights = 1 / np.bincount(labels[scored])[labels[scored]]
    weights /= weights.sum()
    known: dict[tuple[str, ...], np.ndarray] = {}

    def errors(groups: Sequence[str]) -> np.ndarray:
        if (key := tuple(groups)) not in known:
            known[key] = _held_out_errors(features, groups, labels, folds)
        return known[key]

    def clearly_helps(groups: Sequence[str], without: Sequence[str], sure: float) -> bool:
        gains = errors(without) - errors(groups)
        mean = weights @ gains
        return bool(mean > sure * np.linalg.norm(weights * (gains - mean)) + 0.005)

    def best_with(core: Sequence[str]) -> list[str]:
        options = [*core, "shape", "heading"], [*core, "shape"], [*core]
        return min(options, key=lambda groups: weights @ errors(groups))

    def with_others(chosen: list[str]) -> list[str]:
        for name in offered:
            if name != "size" and clearly_helps([*chosen, name], chosen, _SURE):
                chosen = [*chosen, name]
        return chosen

    chosen = with_others(best_with(core))
    if core == ["box"] and "size" in offered:
        sized = with_others(best_with(["size"]))
        return sized if clearly_helps(sized, chosen, _SURE_OF_SIZE) else chosen
    return chosen


def _is_usable(dataset: PointDataset, name: str, features: np.ndarray | None) -> bool:
    """Whether all clouds have that input, the scored ones too, and whether they differ in it."""
    if features is None or not np.isfinite(features).all():
        return False
    try:
        dataset.require_channels({name: CHANNELS[name]})
    except PcsslError:
        return False
    if name in ("size", "count"):  # their first feature is the measure itself
        return bool(features[:, 0].max() > _LEAST_SPREAD * features[:, 0].min())
    return bool(np.ptp(features, axis=0).any())


def _held_out_errors(
    features: Mapping[str, np.ndarray],
    groups: Sequence[str],
    labels: np.ndarray,
    folds: Sequence[np.ndarray],
) -> np.ndarray:
    """For the folds' samples in turn, the Brier score of a forest that has not seen their fold."""
    from sklearn.ensemble import ExtraTreesClassifier

    inputs, errors = np.concatenate([features[name] for name in groups], axis=1), []
    for held in folds:
        model = ExtraTreesClassifier(_TREES, class_weight="balanced", random_state=0)
        model.fit(np.delete(inputs, held, axis=0), np.delete(labels, held))
        truth = model.classes_ == labels[held, None]
        errors.append(np.square(model.predict_proba(inputs[held]) - truth).sum(axis=1))
    return np.concatenate(errors)
