"""A folder of scans whose labels belong to their points."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.checkpoint import DataInfo
from pcssl.errors import PcsslError, some
from pcssl.io.las import SUFFIXES as LAS
from pcssl.registry import DATASETS
from pcssl.runtime.cache import cached_arrays, fingerprint
from pcssl.runtime.spill import by_chunks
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
    has_codes,
    is_classification,
)
from ..scenes.scans import without
from .base import SplitFolder, open_folder
from .index import IndexedFile
from .labels import BoxLabels, PointLabels
from .parsing import ScanParser
from .parts import Part
from .scans import ScanFolder
from .splitting import also_holding_out

_SMALL_OBJECT_PERCENTILE = 10
_CODES_IN_TABLE = 1000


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
        if self.split in ("train", "fit") or not (is_las and self.reader.reads_marks):
            return set()
        return set(NOISE_CODES).intersection(file.info.codes) - self._learned_codes

    def useful_voxels(self, pieces: dict[str, np.ndarray]) -> np.ndarray:
        if not self.uses_labels:
            return pieces["voxels"]
        return np.where(pieces["labels"] > 0, pieces["voxels"], 0)

    def read(self, row: int) -> PointCloud:
        cloud, file = self.read_points(row), self.part_at(row).file
        if noise := self._unlearned_noise(file):
            cloud = without(cloud, has_codes(cloud.fields[POINT_LABELS], list(noise)), file.path)
        codes = cloud.fields.get(POINT_LABELS, np.broadcast_to(-1, len(cloud)))
        return cloud.with_fields(**{POINT_LABELS: by_chunks(self._classes_of, codes)})

    def _classes_of(self, codes: np.ndarray) -> np.ndarray:
        if max(self.codes, default=0) >= _CODES_IN_TABLE:
            return np.where(codes < 0, -1, np.searchsorted(self.codes, codes)).astype(np.int16)
        table = np.searchsorted(self.codes, np.arange(max(self.codes, default=0) + 2))
        return np.r_[-1, table].astype(np.int16).take(codes + 1, mode="clip")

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


def _objects_in(part: Part) -> dict[str, np.ndarray]:
    """The class `codes` of the part's objects, and their `sizes` in points."""

    def count() -> dict[str, np.ndarray]:
        fields = part.cloud().fields
        ids, rows, sizes = np.unique(fields[INSTANCES], return_index=True, return_counts=True)
        return {"codes": fields[POINT_LABELS][rows[ids >= 0]], "sizes": sizes[ids >= 0]}

    if INSTANCES not in part.file.info.channels:
        return {"codes": np.zeros(0, int), "sizes": np.zeros(0, int)}
    return cached_arrays(fingerprint("objects", part.key), count)
