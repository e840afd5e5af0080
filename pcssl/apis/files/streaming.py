"""Passing a command's files through a model's input pipeline."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.data_info import log_inherited
from pcssl.datasets.objects import ObjectReader, worth_spreading
from pcssl.errors import PcsslError
from pcssl.models.backbones import Backbone
from pcssl.models.input_pipeline import InputPipeline, build_pipeline
from pcssl.models.tasks import Task
from pcssl.models.tiling import Model
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud
from pcssl.visualization.figures import FOR_DRAWING

from .inputs import map_files, naming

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


def map_clouds(
    pipeline: InputPipeline,
    use: Callable[[str, PointCloud], T],
    paths: Sequence[str],
    bad: dict[str, str],
) -> Iterator[T]:
    """`map_files` over the clouds that the pipeline loads."""
    parallel = pipeline.loads_in_parallel and worth_spreading(paths, bytes_per_file=0)
    return map_files(pipeline.load, use, paths, bad, parallel)


def map_outputs(
    pipeline: InputPipeline,
    model: Model,
    use: Callable[[str, Tensor], T],
    paths: Sequence[str],
    bad: dict[str, str],
) -> Iterator[T]:
    """`use(path, the model's output)` for each file, which a GPU gets in batches.

    Rounding depends on a batch's size, so the last one is filled up.
    """
    device = default_device()
    if (size := pipeline.files_at_once(device)) == 1:
        alone = partial(run_alone, pipeline, model)
        yield from map_clouds(
            pipeline, lambda path, cloud: use(path, alone(path, cloud)), paths, bad
        )
        return
    waiting: deque[str] = deque()

    def clouds() -> Iterator[PointCloud]:
        count = 0
        for path, cloud in map_clouds(pipeline, lambda *loaded: loaded, paths, bad):
            waiting.append(path)
            count += 1
            yield cloud
        yield from (cloud for _ in range(-count % size))

    for output in pipeline.run(model, clouds(), device, size):
        if waiting:
            path = waiting.popleft()
            try:
                yield use(path, _finite(output, path))
            except PcsslError as error:
                bad[path] = naming(path, str(error))


def run_alone(pipeline: InputPipeline, model: Model, path: str, cloud: PointCloud) -> Tensor:
    """The model's output for one file. In a batch, its rounding would depend on the others."""
    (output,) = pipeline.run(model, [cloud], default_device())
    return _finite(output, path)


def _finite(output: Tensor, path: str) -> Tensor:
    if not output.isfinite().all():
        raise PcsslError(f"{path} gives an output that is not finite. Check its values.")
    return output


def cloud_to_draw(pipeline: InputPipeline, path: str | Path) -> PointCloud | None:
    reader = ObjectReader(pipeline.reader.up_axis, pipeline.reader.columns)
    try:
        return PointCloud(FOR_DRAWING(reader(path)).points)
    except (PcsslError, OSError) as error:
        logger.warning(f"Warning: not drawn, since {error}")
        return None
