"""Passing a command's files through a model's input pipeline."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.data_info import log_inherited
from pcssl.datasets.objects import worth_spreading
from pcssl.errors import PcsslError
from pcssl.models.backbones import Backbone
from pcssl.models.input_pipeline import InputPipeline, build_pipeline
from pcssl.models.tiling import Model
from pcssl.runtime.devices import default_device
from pcssl.structures import PointCloud

from .inputs import map_files

T = TypeVar("T")


def open_pipeline(
    checkpoint: Checkpoint, backbone: Backbone, source: str | Path, **reading: Any
) -> InputPipeline:
    """`build_pipeline` for a command, which logs the settings that the checkpoint supplied."""
    pipeline = build_pipeline(
        checkpoint, backbone.channels, source, voxel_option="--voxel-size ", **reading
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


def run_alone(pipeline: InputPipeline, model: Model, path: str, cloud: PointCloud) -> Tensor:
    """The model's output for one file. In a batch, its rounding would depend on the others."""
    (output,) = pipeline.run(model, [cloud], default_device())
    if not output.isfinite().all():
        raise PcsslError(f"{path} gives an output that is not finite. Check its values.")
    return output
