"""Passing a command's files through a model's input pipeline."""

import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint, weights_fingerprint
from pcssl.checkpoint.data_info import log_inherited
from pcssl.datasets.objects import ObjectReader
from pcssl.errors import PcsslError
from pcssl.models.backbones import Backbone
from pcssl.models.input_pipeline import InputPipeline, build_pipeline
from pcssl.models.tasks import Task
from pcssl.models.tiling import Model
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import logger
from pcssl.runtime.workers import one_thread
from pcssl.structures import PointCloud

from .inputs import naming
from .journal import Journal
from .sharing import Failure, Resuming, attempt, map_batches

T = TypeVar("T")


def open_pipeline(
    checkpoint: Checkpoint, model: Backbone | Task, source: str | Path, **reading: Any
) -> InputPipeline:
    """`build_pipeline` for a command, which logs the settings that the checkpoint supplied."""
    pipeline = build_pipeline(
        checkpoint, model.channels, source, voxel_option="--voxel-size ", **reading
    )
    log_inherited(pipeline.inherited, source)
    return pipeline


def map_outputs(
    pipeline: InputPipeline,
    model: Model,
    use: Callable[[str, Tensor], T],
    paths: Sequence[str],
    bad: dict[str, str],
    journal: Journal | None = None,
) -> Iterator[T]:
    """`use(path, the model's output)` for each file. Objects pass the model in batches."""
    device = default_device()

    def load(batch: Sequence[str]) -> list[Any]:
        return [(path, attempt(pipeline.load, path)) for path in batch]

    def run(loaded: Sequence[tuple[str, Any]]) -> list[Any]:
        good = {path: cloud for path, cloud in loaded if not isinstance(cloud, Failure)}
        outputs = attempt(_run_batch, pipeline, model, list(good.values())) if good else []
        if isinstance(outputs, Failure):  # which may be the fault of one
            return [run([pair])[0] for pair in loaded] if len(loaded) > 1 else [outputs]
        rows = {path: attempt(_finite, row, path) for path, row in zip(good, outputs, strict=True)}
        return [_as_array(rows.get(path, cloud)) for path, cloud in loaded]

    settings: dict[str, Any] = {
        "size": pipeline.files_at_once(device),
        "in_workers": pipeline.suits_workers(device),
        "resuming": journal and Resuming(journal, _encoded, _decoded),
    }
    if device.type == "cpu":
        rows = map_batches(lambda batch: run(load(batch)), paths, bad, **settings)
    else:
        rows = map_batches(load, paths, bad, then=run, **settings)
    for path, row in rows.items():
        if isinstance(result := attempt(use, path, torch.from_numpy(row)), Failure):
            bad[path] = naming(path, str(result))
        else:
            yield result


def run_alone(pipeline: InputPipeline, model: Model, path: str, cloud: PointCloud) -> Tensor:
    """The model's output for one file, as `map_outputs` gives it."""
    return _finite(_run_batch(pipeline, model, [cloud])[0], path)


def _run_batch(pipeline: InputPipeline, model: Model, clouds: list[PointCloud]) -> list[Tensor]:
    """Rounding depends on a batch's size and on the number of threads, so neither may vary."""
    size = pipeline.files_at_once(device := default_device())
    filled = clouds + clouds[-1:] * (size - len(clouds))
    with one_thread() if size > 1 and device.type == "cpu" else nullcontext():
        return list(pipeline.run(model, filled, device, size))[: len(clouds)]


def _as_array(row: Tensor | PointCloud | Failure) -> Any:
    """A tensor would travel between processes as a shared file."""
    return row.numpy().copy() if isinstance(row, Tensor) else row


def _encoded(row: np.ndarray) -> list[Any]:
    return [row.dtype.str, row.shape, b64encode(row.tobytes()).decode()]


def _decoded(_: str, record: Sequence[Any]) -> np.ndarray:
    dtype, shape, text = record
    return np.frombuffer(b64decode(text), dtype).reshape(shape).copy()


def open_journal(
    command: str, checkpoint: Checkpoint, pipeline: InputPipeline, out: str | Path, *options: object
) -> Journal:
    model = checkpoint.model, checkpoint.preprocessing, weights_fingerprint(checkpoint.state_dict)
    reading = pipeline.reader, getattr(pipeline, "given_voxel_size", None), default_device().type
    return Journal(command, os.path.abspath(out), model, reading, options)


def _finite(output: Tensor, path: str) -> Tensor:
    if not output.isfinite().all():
        raise PcsslError(f"{path} gives an output that is not finite. Check its values.")
    return output


def cloud_to_draw(pipeline: InputPipeline, path: str | Path) -> PointCloud | None:
    from pcssl.visualization.figures import FOR_DRAWING

    reader = ObjectReader(pipeline.reader.up_axis, pipeline.reader.columns)
    try:
        return PointCloud(FOR_DRAWING(reader(path)).points)
    except (PcsslError, OSError) as error:
        logger.warning(f"Warning: not drawn, since {error}")
        return None
