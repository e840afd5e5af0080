"""A folder of scans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pcssl.checkpoint import DataInfo
from pcssl.checkpoint.data_info import log_inherited
from pcssl.errors import PcsslError, require_positive, some
from pcssl.io.coordinate_systems import Units, named_units
from pcssl.io.las import SUFFIXES as LAS
from pcssl.registry import DATASETS
from pcssl.runtime.cache import cached_arrays, fingerprint
from pcssl.settings.trees import walk
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..auto import ConfigRequest
from ..base import Listing
from ..scenes.codes import (
    ASPRS_NAMES,
    INSTANCE_FIELDS,
    NOISE_CODES,
    OBJECT_FIELD,
    OBJECT_NAMES,
    Classes,
    class_names,
    code_groups,
    is_classification,
)
from ..scenes.scans import ScanReader, further_channels, without
from ..scenes.training_scans import assumes_units, require_dense, require_same_units, with_scans
from .base import FolderSettings, SplitFolder, open_folder
from .index import IndexedFile
from .labels import BoxLabels, LabelReader, PointLabels
from .parsing import ScanParser
from .parts import Part
from .pieces import ScanPieces
from .splitting import also_holding_out

_UNITS_OPTION = "--cfg-options dataset.units="
_SMALL_OBJECT_PERCENTILE = 10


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
    """

    label_reader: ClassVar[LabelReader]
    reading_settings: ClassVar[tuple[str, ...]] = (
        "up_axis",
        "columns",
        "label_field",
        "unlabelled",
        "units",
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
        names = [*request.dataset.get("channels", ())]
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
        if channels := further_channels(names):
            request.dataset["channels"] = list(channels)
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
            skips_marked_points=True,
            classes=None,
        )


@DATASETS.register_module()
class SceneFolder(ScanFolder):
    """Your own scans of any size, whose labels are a field of each file.

    The splits to train on hold the scans cut into pieces, and those to score hold them whole. It
    also has the settings of `ScanFolder`.

    Args:
        classes: By name, a class's code, or several codes that are merged into the first. Any other
            code is a class too, with ASPRS's name if the labels are a LAS classification.
        instances: Read the objects' ids too.
        instance_field: The field of those ids, which implies `instances`. By default the first of
            `treeID`, `instance`, `instance_id` and `object_id`.
        model_classes: By name, the code of each class of the model to score. `pcssl test` sets it.
    """

    label_reader = PointLabels()
    reading_settings = (*ScanFolder.reading_settings, "classes")

    def __init__(
        self,
        root: str | Path | Sequence[str | Path],
        classes: Classes | None = None,
        instances: bool = False,
        instance_field: str | None = None,
        model_classes: Mapping[str, int] | None = None,
        **inherited: Any,
    ) -> None:
        self.groups, self.model_classes = code_groups(classes), model_classes
        self.instances, self.instance_field = instances, instance_field
        named = {code for codes in self.groups.values() for code in codes}
        if both := named.intersection(inherited.get("unlabelled") or ()):
            raise PcsslError(
                f"The code {min(both)} is in both dataset.classes and dataset.unlabelled. Remove "
                "it from one."
            )
        super().__init__(root, **inherited)

    @classmethod
    def resolve_config(cls, request: ConfigRequest) -> None:
        checkpoint, settings = request.checkpoint, request.dataset
        if checkpoint is not None:
            record = checkpoint.data_info
            if settings.get("instances") and record.instance_field:
                settings["instance_field"] = settings.get("instance_field") or record.instance_field
            if checkpoint.classes and record.has_learned_labels and not request.is_training:
                pairs = zip(checkpoint.classes, record.codes or (), strict=False)
                settings["model_classes"] = dict(pairs)
        super().resolve_config(request)

    @classmethod
    def resolve_preprocessing(cls, request: ConfigRequest) -> None:
        """Also set the config's variable `least_points`, if it has one without a value."""
        super().resolve_preprocessing(request)
        if request.config.get("least_points", 0) is None:
            request.config["least_points"] = request.training_data([]).fragment_size()

    def fragment_size(self) -> int:
        """Half the points of a small object: what has fewer is taken for a fragment of one."""
        self.require_instances()
        sizes = np.concatenate([_objects_in(part)["sizes"] for part in self.used_parts()])
        return int(np.percentile(sizes, _SMALL_OBJECT_PERCENTILE) / 2)

    def open(self) -> SplitFolder:
        id_fields = INSTANCE_FIELDS if self.instances else ()
        self.reader = replace(
            self.reader,
            classes=tuple(sorted(self.groups.values())),
            instance_fields=(self.instance_field,) if self.instance_field else id_fields,
        )
        folder = super().open()
        if self.settings.labelled or not folder.index.catalog.contents.boxes:
            return folder
        # Pre-training must not see what a detector will be scored on either.
        parser = ScanParser(replace(self.reader, reads_labels=False))
        boxed = open_folder(self.settings, parser, BoxLabels())
        return replace(folder, splits=also_holding_out(folder.splits, boxed.splits))

    def list_split(self, split: str) -> Listing:
        listing = super().list_split(split)
        is_cut = any(piece is not None for _, piece in self.items)
        codes = {
            int(code)
            for part in self.parts_listed
            # A strip may lack some of its file's codes.
            for code in (
                self.pieces(part)["codes"]
                if is_cut
                else set(part.file.info.codes) - self._unlearned_noise(part.file)
            )
        }
        self.codes = sorted(codes - {-1})
        usual = OBJECT_NAMES if self._has_only_ids else ASPRS_NAMES if self._has_asprs_codes else {}
        names = class_names(
            self.codes,
            {code: name for name, code in (self.model_classes or {}).items()},
            {group[0]: name for name, group in self.groups.items()},
            usual,
        )
        if self.reader.instance_fields:
            things = {code for part in self.parts_listed for code in _objects_in(part)["codes"]}
            pairs = zip(self.codes, names, strict=True)
            self.stuff = [name for code, name in pairs if code not in things]
        return replace(listing, classes=names)

    @property
    def _has_asprs_codes(self) -> bool:
        files = self.folder.index.files
        return any(file.is_labelled and is_classification(file.info.label_field) for file in files)

    @cached_property
    def _has_only_ids(self) -> bool:
        """Whether the classes are only object and background, since the scans have no others."""
        files = [file for file in self.folder.index.files if file.is_labelled]
        by_ids = [file.name for file in files if self.reader.is_id_field(file.info.label_field)]
        if 0 < len(by_ids) < len(files):
            raise PcsslError(
                f"{some(by_ids)} in {self.settings} have ids but no classes, and other scans have "
                f"classes. Classify them too, or use only the ids by --cfg-options "
                f"dataset.label_field={OBJECT_FIELD}."
            )
        return bool(by_ids)

    @cached_property
    def _learned_codes(self) -> set[int]:
        if self.model_classes is not None:
            return set(self.model_classes.values())
        parts = self.parts_of("train" if self.split in ("train", "test") else "fit")
        return {code for part in parts for code in part.file.info.codes}

    def _unlearned_noise(self, file: IndexedFile) -> set[int]:
        """The codes of noise that `predict` would leave alone, and which are thus not scored."""
        is_las = file.path.suffix.lower() in LAS and file.info.label_field == "classification"
        if self.split in ("train", "fit") or not is_las:
            return set()
        return set(NOISE_CODES).intersection(file.info.codes) - self._learned_codes

    def useful_voxels(self, pieces: dict[str, np.ndarray]) -> np.ndarray:
        if not self.uses_labels:
            return pieces["voxels"]
        return np.where(pieces["labels"] > 0, pieces["voxels"], 0)

    def read(self, row: int) -> PointCloud:
        cloud, file = self.read_points(row), self.part_at(row).file
        if noise := self._unlearned_noise(file):
            cloud = without(cloud, np.isin(cloud.fields[POINT_LABELS], list(noise)), file.path)
        codes = cloud.fields.get(POINT_LABELS, np.full(len(cloud), -1))
        labels = np.where(codes < 0, -1, np.searchsorted(self.codes, codes)).astype(np.int16)
        return replace(cloud, fields={**cloud.fields, POINT_LABELS: labels})

    def require_instances(self) -> None:
        if not self.reader.instance_fields:
            raise PcsslError("The scans' ids are not read. Set dataset.instances=True.")
        for part in self.used_parts():
            if INSTANCES not in part.file.info.channels:
                raise PcsslError(self.reader.why_no_ids(part.file.path, part.file.info.fields))
        if len(self.stuff) == len(self.classes):
            raise PcsslError(
                f"No labelled point of the {self.split} split of {self.settings} has an object's "
                "id. Name the field of ids by --cfg-options dataset.instance_field=NAME."
            )

    def data_info(self) -> DataInfo:
        """`predict` writes to the field that was learned, if that is not LAS's usual one."""
        field, first = self.reader.label_field, self.parts_listed[0].file
        is_unusual = first.path.suffix.lower() in LAS and first.info.label_field != "classification"
        if self.uses_labels and not field and (is_unusual or self._has_only_ids):
            field = OBJECT_FIELD if self._has_only_ids else first.info.label_field
        return replace(
            super().data_info(),
            label_field=field,
            classes={name: list(codes) for name, codes in self.groups.items()} or None,
            instance_field=self.instance_field,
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


def _objects_in(part: Part) -> dict[str, np.ndarray]:
    """The class `codes` of the part's objects, and their `sizes` in points."""

    def count() -> dict[str, np.ndarray]:
        fields = part.cloud().fields
        ids, rows, sizes = np.unique(fields[INSTANCES], return_index=True, return_counts=True)
        return {"codes": fields[POINT_LABELS][rows[ids >= 0]], "sizes": sizes[ids >= 0]}

    if INSTANCES not in part.file.info.channels:
        return {"codes": np.zeros(0, int), "sizes": np.zeros(0, int)}
    return cached_arrays(fingerprint("objects", part.key), count)
