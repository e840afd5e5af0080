"""A folder of scans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pcssl.io.las import SUFFIXES as LAS
from pcssl.registry import DATASETS
from pcssl.settings.trees import walk
from pcssl.structures import POINT_LABELS, PointCloud

from ..auto import ConfigRequest
from ..base import Listing
from ..scenes.scans import ScanReader, further_channels
from .base import FolderSettings, SplitFolder, open_folder
from .labels import BoxLabels, LabelReader, PointLabels
from .parsing import ScanParser
from .pieces import ScanPieces
from .splitting import also_holding_out


class ScanFolder(ScanPieces):
    """The settings by which a folder's scans are read and split.

    A subclass names its `label_reader`, and gives the pieces their labels.
    """

    label_reader: ClassVar[LabelReader]
    reading_settings = ("up_axis", "columns", "label_field", "unlabelled")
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
        **inherited: Any,
    ) -> None:
        self.settings = FolderSettings(root, labelled, test_share, split_seed, learned_by, skip_bad)
        self.reader = ScanReader(
            up_axis, columns, label_field, unlabelled, channels=further_channels(channels)
        )
        self.folder = self.open()
        self.uses_labels = self.folder.index.has_labels and not with_unlabelled
        self.split = inherited.get("split", "train")
        super().__init__(**inherited)

    @classmethod
    def resolve_config(cls, request: ConfigRequest) -> None:
        """Read the fields that any backbone of the config or of the checkpoint names."""
        names = [*request.dataset.get("channels", ())]
        for key, node in walk(request.config):
            if key.rpartition(".")[2] == "channels" and isinstance(node, Mapping):
                names += node
        if request.checkpoint is not None:
            names += request.checkpoint.channels
        if channels := further_channels(names):
            request.dataset["channels"] = list(channels)
        super().resolve_config(request)

    def open(self) -> SplitFolder:
        return open_folder(self.settings, ScanParser(self.reader), self.label_reader)

    def require_channels(self, channels: Mapping[str, int]) -> None:
        window = self.preprocessing.window
        super().require_channels(channels if window is None else window.file_channels(channels))


@DATASETS.register_module()
class SceneFolder(ScanFolder):
    """Your own scans of any size, whose labels are a field of each file.

    The splits to train on hold the scans cut into pieces, and those to score hold them whole.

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
    """

    label_reader = PointLabels()

    def open(self) -> SplitFolder:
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
            for code in (self.pieces(part)["codes"] if is_cut else part.file.info.codes)
        }
        self.codes = sorted(codes - {-1})
        return replace(listing, classes=[str(code) for code in self.codes])

    def useful_voxels(self, pieces: dict[str, np.ndarray]) -> np.ndarray:
        if not self.uses_labels:
            return pieces["voxels"]
        return np.where(pieces["labels"] > 0, pieces["voxels"], 0)

    def read(self, row: int) -> PointCloud:
        cloud = self.read_points(row)
        codes = cloud.fields.get(POINT_LABELS, np.full(len(cloud), -1))
        labels = np.where(codes < 0, -1, np.searchsorted(self.codes, codes)).astype(np.int16)
        return replace(cloud, fields={**cloud.fields, POINT_LABELS: labels})

    def origin(self) -> dict[str, Any]:
        """`predict` writes to the field that was learned, if that is not LAS's usual one."""
        origin, first = super().origin(), self.parts_listed[0].file
        is_unusual = first.path.suffix.lower() in LAS and first.info.label_field != "classification"
        if self.uses_labels and is_unusual and not self.reader.label_field:
            origin["label_field"] = first.info.label_field
        return origin
