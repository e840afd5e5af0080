"""Running a model over any number of files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.datasets.objects import ObjectReader, worth_spreading
from pcssl.datasets.transforms import Preprocessing
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.engine.experiment.auto import reading_as
from pcssl.errors import PcsslError
from pcssl.runtime.devices import autocast, default_device
from pcssl.runtime.progress import track
from pcssl.runtime.workers import ordered_map
from pcssl.structures import PointBatch, PointCloud
from pcssl.visualization.figures import FOR_DRAWING

from .scenes import ScanStream


@dataclass(frozen=True)
class FileStream:
    """From a path to a checkpoint's input."""

    reader: ObjectReader
    preprocessing: Preprocessing
    channels: dict[str, int]
    up_axis: str  # the backbone's

    @classmethod
    def of(cls, checkpoint: Checkpoint, source: str | Path, **reading: Any) -> "FileStream":
        preprocessing = Preprocessing(checkpoint.preprocessing)
        reading |= reading_as(reading, checkpoint, source)
        reader = ObjectReader.before(preprocessing, **reading)
        return cls(reader, preprocessing, checkpoint.channels, checkpoint.up_axis)

    def load(self, path: str | Path) -> PointCloud:
        cloud = self.preprocessing(self.reader(path))
        for name, width in self.channels.items():
            if name not in cloud.fields or cloud.fields[name][0].size != width:
                raise PcsslError(
                    f"{path} lacks the {width} columns of {name!r} that the model reads. Export "
                    "it with them."
                )
        return PointCloud(cloud.points, {name: cloud.fields[name] for name in self.channels})

    def _try_to_load(self, folder: Path, path: str) -> PointCloud | str:
        try:
            return self.load(folder / path)  # a worker has its own working folder
        except (PcsslError, OSError) as error:
            return str(error)

    def run(
        self, model: Callable[[PointBatch], Tensor], paths: Sequence[str], bad: dict[str, str]
    ) -> Iterator[tuple[str, Tensor]]:
        """Each good file with its output. The others go into `bad`, with their problems.

        Each file passes the model alone, since in a batch its rounding would depend on the rest.
        """
        device, load = default_device(), partial(self._try_to_load, Path.cwd())
        clouds = ordered_map(load, paths, worth_spreading(paths, bytes_per_file=0))
        for path, cloud in zip(paths, track(clouds, "files", len(paths)), strict=True):
            if isinstance(cloud, str):
                bad[path] = cloud
                continue
            batch = from_z_up(PointBatch.from_clouds([cloud]).to(device), self.up_axis)
            with torch.inference_mode(), autocast(device, torch.float32):
                output = model(batch)[0].cpu()
            if output.isfinite().all():
                yield path, output
            else:
                bad[path] = f"{path} gives an output that is not finite. Check its values."

    def for_drawing(self) -> "FileStream":
        return replace(self, preprocessing=FOR_DRAWING, channels={})


def stream_for(
    checkpoint: Checkpoint, source: str | Path, voxel_size: float | None = None, **reading: Any
) -> FileStream | ScanStream:
    if Preprocessing(checkpoint.preprocessing).window is None and voxel_size is None:
        return FileStream.of(checkpoint, source, **reading)
    return ScanStream.of(checkpoint, source, voxel_size, **reading)
