"""Importing published weights."""

import os
from dataclasses import replace
from pathlib import Path

from pcssl.checkpoint import Checkpoint, import_published
from pcssl.checkpoint.format import tell_license
from pcssl.datasets.transforms import Preprocessing
from pcssl.errors import PcsslError
from pcssl.models import Encoder
from pcssl.models.tasks import Task, load_task

_POINTS_PER_PATCH = 16


def convert(
    theirs: str | Path, ours: str | Path, points: int | None = None, head: str | Path | None = None
) -> str:
    """Write a published checkpoint in pcssl's format, and say what it was.

    Args:
        points: The size of the clouds that it was trained on, if not the usual one.
        head: A linear head that was published beside the encoder, as Sonata's for ScanNet.
    """
    if os.path.lexists(ours):
        raise PcsslError(f"{ours} already exists, and is never overwritten. Choose another name.")
    checkpoint, description = import_published(Path(theirs), None if head is None else Path(head))
    window = Preprocessing(checkpoint.preprocessing).window
    if points is not None and window is not None:
        raise PcsslError(f"{theirs} takes scenes of any size. Leave out --points.")
    if points is not None:
        checkpoint = _for_points(checkpoint, points)
    # Either refuses tensors that do not fit.
    if "type" in checkpoint.model:
        load_task(checkpoint, theirs, Task)
    else:
        Encoder(checkpoint, str(theirs))
    checkpoint.save(Path(ours))
    if terms := checkpoint.data_info.license:
        tell_license(str(ours), terms)
    if window is not None:
        needed = checkpoint.channels.keys() - set(checkpoint.data_info.optional_channels or ())
        inputs = "".join(f" with {name}" for name in needed)
        return f"{description}, for scans{inputs}, in voxels of {window.voxel_size:g} m"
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
