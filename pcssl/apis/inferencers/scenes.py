"""Running a model for scenes over whole scans."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.datasets.scenes.facts import Measures, require_channels, widths
from pcssl.datasets.scenes.scans import ScanReader
from pcssl.datasets.transforms import Preprocessing, SceneWindow
from pcssl.engine.experiment.auto import reading_as
from pcssl.errors import PcsslError, require_positive
from pcssl.io.columns import label_field_of
from pcssl.models.tiling import Model, mean_over_tiles
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import track
from pcssl.structures import PointCloud


@dataclass(frozen=True)
class ScanStream:
    """From a path to a whole scene, in the model's units."""

    reader: ScanReader
    window: SceneWindow
    channels: dict[str, int]
    voxel_size: float  # in the files' units
    presumes: bool  # that tables have the columns of those that the model was trained on

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, source: str | Path, voxel_size: float | None, **reading: Any
    ) -> "ScanStream":
        if (window := Preprocessing(checkpoint.preprocessing).window) is None:
            raise PcsslError(
                f"{source} was trained on objects, and this needs a model for scenes. Pass the "
                "final.pth of a recipe such as semantic_segmentation/folder."
            )
        size = window.voxel_size if voxel_size is None else voxel_size
        require_positive(voxel_size=size)
        taken, field = reading_as(reading, checkpoint, source), checkpoint.origin.get("label_field")
        reader = ScanReader(**reading | taken, label_field=field)
        return cls(reader, window, checkpoint.channels, size, "columns" in taken)

    def columns_to_write(self, cloud: PointCloud) -> list[str] | None:
        """The names that a table was given. A column only presumed to hold labels is kept."""
        if not (names := cloud.header.get("columns")):
            return None
        field = label_field_of(names, self.reader.label_field) if self.presumes else None
        return [f"given_{name}" if name == field else name for name in names]

    def load(self, path: str | Path) -> PointCloud:
        source = self.reader.source(path)
        cloud = self.reader.inputs(source, path)
        require_channels(self.channels, widths(cloud), str(path))
        Measures.of(cloud.points).require_fit(self.voxel_size, str(path), "--voxel-size ")
        fields = {name: cloud.fields[name] for name in self.channels}
        points = cloud.points * (self.window.voxel_size / self.voxel_size)
        return PointCloud(points, fields, header=source.header, dropped_rows=source.dropped_rows)

    def each(self, paths: Sequence[str], bad: dict[str, str]) -> Iterator[tuple[str, PointCloud]]:
        """The good files. The others go into `bad`, with their problems."""
        for path in track(paths, "scans", len(paths)):
            try:
                yield path, self.load(path)
            except (PcsslError, OSError) as error:
                bad[path] = str(error)

    def run(
        self, model: Model, paths: Sequence[str], bad: dict[str, str]
    ) -> Iterator[tuple[str, Tensor]]:
        """Each good file, with the mean of the model's output over its tiles."""
        for path, cloud in self.each(paths, bad):
            yield path, mean_over_tiles(model, cloud, self.window, default_device())
