"""What the folders of scans share: how their files are read, and in which units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pcssl.checkpoint import DataInfo
from pcssl.checkpoint.data_info import log_inherited
from pcssl.errors import PcsslError, require_positive, some
from pcssl.io.coordinate_systems import Units, named_units
from pcssl.settings.trees import walk

from ..auto import ConfigRequest
from ..scenes.scans import ScanReader, further_channels
from ..scenes.training_scans import assumes_units, require_dense, require_same_units, with_scans
from ..transforms.ground_window import COMPUTED
from .base import FolderSettings, SplitFolder, open_folder
from .index import IndexedFile
from .labels import LabelReader
from .parsing import ScanParser
from .pieces import ScanPieces

_UNITS_OPTION = "--cfg-options dataset.units="
_WITHOUT_UNITS_AND_MARKS = ("0.1.0", "0.2.0")  # the versions that read neither


class ScanFolder(ScanPieces):
    """The settings by which a folder's scans are read and split.

    A subclass names its `label_reader`, and gives the pieces their labels.

    Args:
        root: A folder, perhaps with `train`, `val` and `test` in it; one file; or a list of these.
        columns: The name of each column, for the files that do not name their own.
        up_axis: Of the files. By default z, or y in a format that prescribes it.
        label_field: By default the first of `label`, `classification` and `class`.
        unlabelled: The codes that mean no label. By default 0 in `classification`, else none.
        labelled: Labels are required.
        with_unlabelled: Take the scans without labels too.
        test_share: The share of the scans that is held out if no split is given; of a single scan,
            a strip is. None holds out every scan.
        split_seed: The seed of that draw.
        learned_by: A checkpoint. The scans whose labels it has learned are never held out.
        skip_bad: Go on without the files that cannot be read.
        channels: The fields to read besides colour, normals, intensity and returns. A run adds
            those that its backbone names.
        units: Of the files that state none: a name such as `ft` or `m+us-ft`, or the metres in a
            unit of x and y, and in one of z.
        convert_units: Whether coordinates are turned into metres. By default they are, except for a
            checkpoint whose own scans were not.
        read_marks: Whether the returns and the marks of withheld points and noise are read. They
            are, except in resuming a run that began without them.
        optional_channels: Those of `color` and `normal` that a file may lack. Its normals are then
            estimated, and its colour is zeros.
    """

    label_reader: ClassVar[LabelReader]
    reading_settings: ClassVar[tuple[str, ...]] = (
        "up_axis",
        "columns",
        "label_field",
        "unlabelled",
        "units",
        "optional_channels",
    )
    sample_name = "scan"

    def __init__(
        self,
        root: str | Path | Sequence[str | Path],
        columns: str | Sequence[str] | None = None,
        up_axis: str | None = None,
        label_field: str | None = None,
        unlabelled: Sequence[int] | None = None,
        labelled: bool = True,
        with_unlabelled: bool = False,
        test_share: float | None = 0.2,
        split_seed: int = 0,
        learned_by: str | Path | None = None,
        skip_bad: bool = False,
        channels: Sequence[str] = (),
        units: str | Sequence[float] | None = None,
        convert_units: bool = True,
        read_marks: bool = True,
        optional_channels: Sequence[str] | None = None,
        **inherited: Any,
    ) -> None:
        self.settings = FolderSettings(root, labelled, test_share, split_seed, learned_by, skip_bad)
        if units is not None and not convert_units:
            raise PcsslError(
                "dataset.units has no effect, since the scans are not converted. Remove it, or set "
                "dataset.convert_units=True if the model's voxel size is in metres."
            )
        self.reader = ScanReader(
            up_axis,
            columns,
            label_field,
            unlabelled,
            channels=further_channels(channels),
            converts_units=convert_units,
            units=_as_units(units),
            reads_marks=read_marks,
            optional_channels=tuple(optional_channels or ()),
        )
        self.folder = self.open()
        self.uses_labels = self.folder.index.has_labels and not with_unlabelled
        self.split = inherited.get("split", "train")
        self._require_comparable_units()
        super().__init__(**inherited)
        if test_share is None and self.preprocessing.window is not None:
            self._require_like_training_scans()

    @classmethod
    def resolve_config(cls, request: ConfigRequest) -> None:
        """Read the fields that any backbone names, in the units of a checkpoint's own scans."""
        names: list[str] = []
        for key, node in walk(request.config):
            if key.rpartition(".")[2] == "channels" and isinstance(node, Mapping):
                names += node
        if request.checkpoint is not None:
            names += request.checkpoint.channels
            record = request.checkpoint.data_info
            is_of_folder = record.has_learned_labels or record.pretrained_sketches is not None
            # Its voxel size, and its record of what it has seen, are in its files' own units.
            keeps_units = not record.converts_units and (is_of_folder or not request.is_training)
            if keeps_units and "convert_units" not in request.dataset:
                request.dataset["convert_units"] = False
                log_inherited({"convert_units": False}, request.source)
        in_files = set(names).difference(COMPUTED).union(request.dataset.get("channels", ()))
        if channels := further_channels(in_files):
            request.dataset["channels"] = list(channels)
        if request.started_by in _WITHOUT_UNITS_AND_MARKS:
            request.dataset.update(convert_units=False, read_marks=False)
        super().resolve_config(request)

    def open(self) -> SplitFolder:
        return open_folder(self.settings, ScanParser(self.reader), self.label_reader)

    def _require_comparable_units(self) -> None:
        units = {file.name: units_of(file) for file in self.folder.index.files}
        converted = [name for name in units if not (units[name] or Units(1, 1)).are_metres]
        if converted and (unknown := [name for name in units if units[name] is None]):
            raise PcsslError(
                f"{some(converted)} in {self.settings} are not in metres, and {some(unknown)} "
                f"state no units. Give theirs by {_UNITS_OPTION}m, ft or us-ft."
            )

    def _require_like_training_scans(self) -> None:
        """For `pcssl test`, which refuses the scans that `predict` would."""
        record, size = self.folder.record, self.window.voxel_size
        is_inherited = self.reader.units == (record.units and Units(*record.units))
        for source, stats in self.facts():
            advice = None if stats.units else lambda _: f"set {_UNITS_OPTION}ft, cm or mm"
            require_dense(stats.measures, record, size, source, advice)
            is_stated = stats.units is not None and Units(*stats.units) != self.reader.units
            if is_inherited and assumes_units(record, is_stated):
                way_out = f"Give the units of the files that state none by {_UNITS_OPTION}"
                if is_stated:
                    way_out = "Train again with dataset.units, or if they are right, set it to m."
                require_same_units(stats.measures, record, source, way_out)

    def require_channels(self, channels: Mapping[str, int]) -> None:
        window = self.preprocessing.window
        super().require_channels(channels if window is None else window.file_channels(channels))

    def data_info(self) -> DataInfo:
        files = {part.file.number: part.file for part in self.used_parts()}.values()
        scans = [file.info.stats for file in files if file.info.stats is not None]
        return replace(
            with_scans(super().data_info(), scans, self.reader.units),
            label_field=self.reader.label_field,
            unlabelled=self.reader.unlabelled,
            converts_units=self.reader.converts_units,
            skips_marked_points=self.reader.reads_marks,
            optional_channels=list(self.reader.optional_channels) or None,
            classes=None,
        )


def units_of(file: IndexedFile) -> Units | None:
    """Those from which the scan is converted to metres, if it is."""
    stats = file.info.stats
    return Units(*stats.units) if stats is not None and stats.units else None


def _as_units(setting: str | Sequence[float] | None) -> Units | None:
    if setting is None or isinstance(setting, str):
        return None if setting is None else named_units(setting)
    if len(setting) != 2:
        raise PcsslError(f"dataset.units is {setting!r}. Give a name such as ft, or two lengths.")
    require_positive(units=min(setting))
    return Units(*setting)
