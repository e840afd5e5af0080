"""The one path from a user's file or array to a trained model's input."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint, DataInfo
from pcssl.datasets.objects import ObjectReader
from pcssl.datasets.scenes.codes import NOISE_CODES, is_classification
from pcssl.datasets.scenes.facts import Measures, widths
from pcssl.datasets.scenes.scans import (
    ScanReader,
    further_channels,
    noise_points,
    withheld_points,
    without,
)
from pcssl.datasets.scenes.training_scans import assumes_units, require_dense, require_same_units
from pcssl.datasets.transforms import Preprocessing, SceneWindow
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.errors import PcsslError, require_channels, require_positive
from pcssl.io.coordinate_systems import Units, stated_units
from pcssl.ops.kernels.linear import FastLinear
from pcssl.runtime import spill
from pcssl.runtime.devices import autocast
from pcssl.runtime.progress import logger
from pcssl.structures import PointBatch, PointCloud

from .tiling import Model, mean_over_tiles

Source = PointCloud | str | Path
# A voxel size that is given as over so many times the model's stands for more than feet.
_BEYOND_FEET = 4
_POINTS_AT_ONCE, _POINTS_ON_CPU = 1 << 16, 1 << 14  # of objects, on a GPU and on a CPU
_LIGHT_WEIGHTS = 5_000_000


@dataclass(frozen=True, kw_only=True)
class InputPipeline:
    """Reads clouds as a checkpoint's training files were read, and runs a model on them.

    Args:
        channels: The backbone's inputs besides xyz that a loaded cloud has, name to width.
        up_axis: The axis that the backbone takes to be up.
        inherited: The reader's settings that came from the checkpoint and not from the user.
    """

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

    def files_at_once(self, device: torch.device) -> int:
        """How many files a command passes together. Their results must not depend on each other."""
        return 1

    def suits_workers(self, device: torch.device) -> bool:
        """Whether each core should take files of its own. With a GPU, they only load them."""
        return False

    def _channels_of(self, cloud: PointCloud, source: Source) -> dict[str, Any]:
        require_channels(self.channels, widths(cloud), _name_of(source))
        return {name: cloud.fields[name] for name in self.channels}

    def _in_backbone_frame(self, model: Model) -> Callable[[PointBatch], Tensor]:
        return lambda batch: model(from_z_up(batch, self.up_axis))


@dataclass(frozen=True, kw_only=True)
class ObjectPipeline(InputPipeline):
    """Each file is one object, which passes the checkpoint's `preprocessing`.

    Args:
        is_light: Whether the model is so small that a CPU is faster on batches.
    """

    reader: ObjectReader
    preprocessing: Preprocessing
    is_light: bool = False

    def load(self, source: Source) -> PointCloud:
        cloud = self.preprocessing(self.reader(source))
        return PointCloud(cloud.points, self._channels_of(cloud, source))

    def files_at_once(self, device: torch.device) -> int:
        count, on_gpu = self.preprocessing.count, device.type == "cuda"
        if not count or not (on_gpu or self.is_light):
            return 1
        return max(1, (_POINTS_AT_ONCE if on_gpu else _POINTS_ON_CPU) // count)

    def suits_workers(self, device: torch.device) -> bool:
        return self.files_at_once(device) > 1

    def run(
        self, model: Model, clouds: Iterable[PointCloud], device: torch.device, batch_size: int = 1
    ) -> Iterator[Tensor]:
        remaining, model = iter(clouds), self._in_backbone_frame(model)
        queued: Iterable[Tensor] = ()
        fast = FastLinear if self.preprocessing.count and device.type == "cpu" else nullcontext
        while chunk := list(islice(remaining, batch_size)):  # while a GPU works on the last one
            yield from _rows(queued)
            with torch.no_grad(), autocast(device, torch.float32), fast():
                queued = [model(PointBatch.from_clouds(chunk).to(device))]
        yield from _rows(queued)


@dataclass(frozen=True, kw_only=True)
class ScenePipeline(InputPipeline):
    """Each file is a whole scene, which the model sees in the tiles of `window`.

    Args:
        record: What the checkpoint knows of its training data.
        given_voxel_size: The model's voxel size in the units of the files, if the user gave it. It
            overrides the unit that a file states for x and y.
        voxel_option: How the user can set that size, for error messages.
    """

    reader: ScanReader
    window: SceneWindow
    record: DataInfo = field(default_factory=DataInfo)
    given_voxel_size: float | None = None
    voxel_option: str | None = None

    @property
    def voxel_size(self) -> float:
        return self.given_voxel_size or self.window.voxel_size

    def suits_workers(self, device: torch.device) -> bool:
        return device.type == "cpu" and self.window.tiles_at_once > 1

    def marked_points(self, stored: PointCloud) -> np.ndarray:
        """A mask of the withheld points, and of the noise unless the model has learned its code."""
        noise, field = set(NOISE_CODES), self.record.label_field
        if field is None or is_classification(field):
            noise = noise.difference(self.record.codes or (), *(self.record.classes or {}).values())
        return withheld_points(stored) | noise_points(stored, noise)

    def load(self, source: Source) -> PointCloud:
        """Its `dropped_rows` include the points that are kept from the network.

        Its header has the `scale` by which x, y and z were multiplied, the file's `field_names`,
        and whether it `has_marked_points`.
        """
        name = _name_of(source)
        stored = source if isinstance(source, PointCloud) else self.reader.source(source)
        cloud = self.reader.inputs(stored, name)
        cloud = replace(cloud, fields=self._channels_of(cloud, source))
        is_marked, dropped = self.marked_points(stored), stored.dropped_rows
        if self.record.skips_marked_points and is_marked.any():
            cloud = without(cloud, is_marked, name)
            dropped = np.union1d(dropped, spill.take(stored.file_rows, spill.rows_where(is_marked)))
        units, factor = cloud.header["units"] or Units(1, 1), 1.0
        if self.given_voxel_size is not None:
            factor = self.window.voxel_size / self.given_voxel_size / units.horizontal
        self._require_suitable(Measures.of(cloud.points).scaled(factor), stored, name)
        header = {
            **stored.header,
            "scale": units.scale * factor,
            "field_names": list(stored.fields),
            "has_marked_points": bool(is_marked.any()),
        }
        points = (
            cloud.points if factor == 1 else spill.by_chunks(lambda p: p * factor, cloud.points)
        )
        return PointCloud(points, cloud.fields, header=header, dropped_rows=dropped)

    def _require_suitable(self, scan: Measures, stored: PointCloud, name: str) -> None:
        """Check the `scan`'s measures, which are in the model's units."""
        size, record, option = self.window.voxel_size, self.record, self.voxel_option
        if not record.converts_units:
            self._warn_of_feet(stored, name)
        stated = stated_units(stored, name) if record.converts_units else None
        if self.given_voxel_size is not None:
            in_file = scan.scaled(self.given_voxel_size / size)
            # Larger voxels make no scan denser, and its height shows that it has no other units.
            if self.voxel_size > _BEYOND_FEET * size and in_file.height < 2 * (record.height or 0):
                require_dense(in_file, record, size, name)
            require_dense(scan, record, size, name)
            in_file.require_fit(self.given_voxel_size, name, option)
            return

        def advice(factor: float) -> str:
            return f"try {option}{size * factor:.4g}" if option else "scale its points to metres"

        is_guess = assumes_units(record, stated is not None)
        require_dense(scan, record, size, name, None if stated or is_guess else advice)
        if record.max_spacing is None:
            scan.require_dense_for(size, name)
        if is_guess:
            way_out = "Export it with its coordinate system, or train again with dataset.units."
            if option is not None:
                way_out = f"Give the model's voxel size of {size:g} in the scan's units by {option}"
            require_same_units(scan, record, name, way_out.strip())
        # What is left is a scan that is too small. The size to suggest is in the file's units.
        units = self.reader.units_of(stored, name) or Units(1, 1)
        scan.scaled(1 / units.horizontal).require_fit(size / units.horizontal, name, option)

    def _warn_of_feet(self, stored: PointCloud, name: str) -> None:
        with suppress(PcsslError):
            units = stated_units(stored, name)
            if units is not None and not units.are_metres and self.given_voxel_size is None:
                logger.warning(
                    f"Warning: {name} is not in metres, and is not converted, since the checkpoint "
                    "does not record its own units."
                )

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
        voxel_size, voxel_option: See `given_voxel_size` and `voxel_option` of `ScenePipeline`.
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
        weights = sum(tensor.numel() for tensor in checkpoint.part("backbone").values())
        shared |= {"channels": channels, "is_light": weights <= _LIGHT_WEIGHTS}
        return ObjectPipeline(reader=reader, preprocessing=preprocessing, **shared)
    record, units = checkpoint.data_info, None
    if voxel_size is not None:
        require_positive(voxel_size=voxel_size)
        units = Units(1, 1)
    elif record.units is not None:
        units = Units(*record.units)
    channels = preprocessing.window.file_channels(channels)
    reading |= {"label_field": record.label_field, "converts_units": bool(record.converts_units)}
    reading["optional_channels"] = tuple(record.optional_channels or ())
    return ScenePipeline(
        reader=ScanReader(**reading, units=units, channels=further_channels(channels)),
        channels=channels,
        window=preprocessing.window,
        record=record,
        given_voxel_size=voxel_size,
        voxel_option=voxel_option,
        **shared,
    )


def needs_scene_model(source: str | Path) -> PcsslError:
    return PcsslError(
        f"{source} was trained on objects, and this needs a model for scenes. Pass the "
        "final.pth of a recipe such as semantic_segmentation/folder."
    )


def _rows(outputs: Iterable[Tensor]) -> Iterator[Tensor]:
    for output in outputs:
        yield from output.cpu()


def _name_of(source: Source) -> str:
    return "The cloud" if isinstance(source, PointCloud) else str(source)
