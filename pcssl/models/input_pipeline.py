"""The one path from a user's file or array to a trained model's input."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.datasets.objects import ObjectReader
from pcssl.datasets.scenes.facts import Measures, widths
from pcssl.datasets.scenes.scans import ScanReader, further_channels
from pcssl.datasets.transforms import Preprocessing, SceneWindow
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.errors import PcsslError, require_channels, require_positive
from pcssl.runtime.devices import autocast
from pcssl.structures import PointBatch, PointCloud

from .tiling import Model, mean_over_tiles

Source = PointCloud | str | Path


@dataclass(frozen=True, kw_only=True)
class InputPipeline:
    """Reads clouds as a checkpoint's training files were read, and runs a model on them.

    Args:
        channels: The backbone's inputs besides xyz that a loaded cloud has, name to width.
        up_axis: The axis that the backbone takes to be up.
        inherited: The reader's settings that came from the checkpoint and not from the user.
    """

    # Whether several processes may load files at once. Scenes are too large for that.
    loads_in_parallel: ClassVar[bool] = False

    reader: ObjectReader | ScanReader
    channels: Mapping[str, int]
    up_axis: str
    inherited: Mapping[str, Any] = field(default_factory=dict)

    def load(self, source: Source) -> PointCloud:
        """The cloud with z up, in the model's scale, and with only the backbone's channels."""
        raise NotImplementedError

    def run(
        self, model: Model, clouds: Iterable[PointCloud], device: torch.device, batch_size: int = 1
    ) -> Iterator[Tensor]:
        """For each loaded cloud, its row of the model's float32 output, on the CPU.

        `model` takes a batch in the backbone's frame, and gives one row for each cloud.
        """
        raise NotImplementedError

    def _channels_of(self, cloud: PointCloud, source: Source) -> dict[str, Any]:
        require_channels(self.channels, widths(cloud), _name_of(source))
        return {name: cloud.fields[name] for name in self.channels}

    def _in_backbone_frame(self, model: Model) -> Callable[[PointBatch], Tensor]:
        return lambda batch: model(from_z_up(batch, self.up_axis))


@dataclass(frozen=True, kw_only=True)
class ObjectPipeline(InputPipeline):
    """Each file is one object, which passes the checkpoint's `preprocessing`."""

    loads_in_parallel = True

    reader: ObjectReader
    preprocessing: Preprocessing

    def load(self, source: Source) -> PointCloud:
        cloud = self.preprocessing(self.reader(source))
        return PointCloud(cloud.points, self._channels_of(cloud, source))

    def run(
        self, model: Model, clouds: Iterable[PointCloud], device: torch.device, batch_size: int = 1
    ) -> Iterator[Tensor]:
        remaining, model = iter(clouds), self._in_backbone_frame(model)
        while chunk := list(islice(remaining, batch_size)):
            with torch.no_grad(), autocast(device, torch.float32):
                output = model(PointBatch.from_clouds(chunk).to(device)).cpu()
            yield from output


@dataclass(frozen=True, kw_only=True)
class ScenePipeline(InputPipeline):
    """Each file is a whole scene, which the model sees in the tiles of `window`.

    Args:
        voxel_size: The model's voxel size, in the units of the files.
        voxel_option: How the user can set that size, for error messages.
    """

    reader: ScanReader
    window: SceneWindow
    voxel_size: float
    voxel_option: str | None = None

    def load(self, source: Source) -> PointCloud:
        name = _name_of(source)
        stored = source if isinstance(source, PointCloud) else self.reader.source(source)
        cloud = self.reader.inputs(stored, name)
        channels = self._channels_of(cloud, source)
        Measures.of(cloud.points).require_fit(self.voxel_size, name, self.voxel_option)
        points = cloud.points * (self.window.voxel_size / self.voxel_size)
        return PointCloud(points, channels, header=stored.header, dropped_rows=stored.dropped_rows)

    def run(
        self, model: Model, clouds: Iterable[PointCloud], device: torch.device, batch_size: int = 1
    ) -> Iterator[Tensor]:
        for cloud in clouds:
            yield mean_over_tiles(self._in_backbone_frame(model), cloud, self.window, device)


def build_pipeline(
    checkpoint: Checkpoint,
    channels: Mapping[str, int],
    source: str | Path,
    *,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    voxel_size: float | None = None,
    voxel_option: str | None = None,
) -> InputPipeline:
    """The pipeline of the checkpoint at `source`, whose backbone reads `channels`.

    Args:
        up_axis, columns: How to read the files. The default is how the training files were read.
        voxel_size, voxel_option: See `ScenePipeline`.
    """
    reading: dict[str, Any] = {"up_axis": up_axis, "columns": columns}
    inherited = checkpoint.data_info.defaults_for(reading)
    reading |= inherited
    shared: dict[str, Any] = {"inherited": inherited, "up_axis": checkpoint.up_axis}
    preprocessing = Preprocessing(checkpoint.preprocessing)
    if preprocessing.window is None:
        if voxel_size is not None:
            raise needs_scene_model(source)
        reader = ObjectReader.before(preprocessing, **reading)
        return ObjectPipeline(
            reader=reader, preprocessing=preprocessing, channels=channels, **shared
        )
    voxel_size = preprocessing.window.voxel_size if voxel_size is None else voxel_size
    require_positive(voxel_size=voxel_size)
    channels = preprocessing.window.file_channels(channels)
    reading |= {"label_field": checkpoint.data_info.label_field}
    return ScenePipeline(
        reader=ScanReader(**reading, channels=further_channels(channels)),
        channels=channels,
        window=preprocessing.window,
        voxel_size=voxel_size,
        voxel_option=voxel_option,
        **shared,
    )


def needs_scene_model(source: str | Path) -> PcsslError:
    return PcsslError(
        f"{source} was trained on objects, and this needs a model for scenes. Pass the "
        "final.pth of a recipe such as semantic_segmentation/folder."
    )


def _name_of(source: Source) -> str:
    return "The cloud" if isinstance(source, PointCloud) else str(source)
