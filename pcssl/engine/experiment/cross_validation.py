"""Throw-away trainings of a stage, whose answers for held-out samples calibrate its model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pcssl.datasets import PointDataset
from pcssl.datasets.subsets import cross_validation_folds

from ..plan.stages import Stage

# So many answers tell a share of 5% well enough, and no further fold is trained.
_ENOUGH_ANSWERS = 200
# These hooks save or watch a training, and do not change its result.
_WATCHERS = ("checkpoint", "collapse", "progress")


def folds_to_train(dataset: PointDataset) -> list[np.ndarray]:
    """The indices that each training leaves out."""
    folds = [fold for fold in cross_validation_folds(dataset) if len(dataset) - len(fold) > 1]
    return folds[: 1 + np.searchsorted(np.cumsum([*map(len, folds)]), _ENOUGH_ANSWERS)]


def fold_stage(stage: Stage, number: int, model: dict[str, object], folder: Path) -> Stage:
    """The stage with its completed `model`, in a temporary `folder`, and without its watchers."""
    hooks = {
        name: hook for name, hook in stage.config["default_hooks"].items() if name not in _WATCHERS
    }
    changes = {
        "model": model,
        "default_hooks": hooks | {"checkpoint": None},
        "visualizer": None,
        "compile": False,
    }
    place = stage.place / f"held_out{number}"
    return replace(stage, place=place, folder=folder / place, config=stage.config | changes)
