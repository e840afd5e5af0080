"""Importing published weights."""

import os
from dataclasses import replace
from pathlib import Path

from pcssl.checkpoint import Checkpoint, import_published
from pcssl.errors import PcsslError
from pcssl.models import Encoder
from pcssl.models.tasks import Task, load_task

_POINTS_PER_PATCH = 16


def convert(theirs: str | Path, ours: str | Path, points: int | None = None) -> str:
    """Write a published checkpoint in pcssl's format, and say what it was.

    Args:
        points: The size of the clouds that it was trained on, if not the usual one.
    """
    if os.path.lexists(ours):
        raise PcsslError(f"{ours} already exists, and is never overwritten. Choose another name.")
    checkpoint, description = import_published(Path(theirs))
    if points is not None:
        checkpoint = _for_points(checkpoint, points)
    # Either refuses tensors that do not fit.
    if "type" in checkpoint.model:
        load_task(checkpoint, theirs, Task)
    else:
        Encoder(checkpoint, str(theirs))
    checkpoint.save(Path(ours))
    return f"{description}, for clouds of {checkpoint.preprocessing[-1]['count']} points"


def _for_points(checkpoint: Checkpoint, points: int) -> Checkpoint:
    if points < _POINTS_PER_PATCH:
        raise PcsslError(f"--points must be at least {_POINTS_PER_PATCH}, not {points}.")
    *first, sampling = checkpoint.preprocessing
    backbone = dict(checkpoint.model["backbone"])
    if backbone["type"] == "PointTransformer":
        backbone["num_patches"] = points // _POINTS_PER_PATCH
    sampling = {key: value for key, value in sampling.items() if key != "pool"} | {"count": points}
    model = {**checkpoint.model, "backbone": backbone}
    return replace(checkpoint, model=model, preprocessing=[*first, sampling])
