"""A folder of scans, and the pieces into which they are cut for training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pcssl.io.las import SUFFIXES as LAS
from pcssl.registry import DATASETS
from pcssl.runtime.cache import cached_arrays, fingerprint, load_arrays, store_arrays
from pcssl.runtime.progress import track
from pcssl.structures import POINT_LABELS, PointCloud

from ..base import Listing
from ..scenes.base import VOXEL_OPTION, SceneDataset
from ..scenes.facts import SceneStats
from ..scenes.scans import ScanReader
from ..transforms.windows import thinned
from .base import FolderBase, FolderSettings, SplitFolder, open_folder
from .labels import BoxLabels, LabelReader, PointLabels
from .parsing import ScanParser
from .parts import Part
from .splitting import also_holding_out

# A piece with fewer voxels inside its square is only a corner of the scan, or an outlier.
_MIN_VOXELS = 32


class ScanFolder(FolderBase, SceneDataset):
    """Scans of any size. Those to train on are cut into pieces, and those to score stay whole.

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
        **inherited: Any,
    ) -> None:
        self.settings = FolderSettings(root, labelled, test_share, split_seed, learned_by, skip_bad)
        self.reader = ScanReader(up_axis, columns, label_field, unlabelled)
        self.folder = self.open()
        self.uses_labels = self.folder.index.has_labels and not with_unlabelled
        self.split = inherited.get("split", "train")
        super().__init__(**inherited)

    def open(self) -> SplitFolder:
        return open_folder(self.settings, ScanParser(self.reader), self.label_reader)

    def list_split(self, split: str) -> Listing:
        self.parts_listed = parts = self.parts_of(self.split)
        self.require_parts_in(self.split, parts)
        # Each row is a part, with the number of a piece of it or None for all of it.
        self.items: list[tuple[Part, int | None]] = [(part, None) for part in parts]
        if self.preprocessing.window is not None and self.split in ("train", "fit"):
            self.items = [
                (part, piece)
                for part in track(parts, "cutting scans", len(parts))
                for piece in _large_enough(self.useful_voxels(self.pieces(part)))
            ]
        ids = [part.title if n is None else f"{part.title} #{n}" for part, n in self.items]
        return Listing(ids, held_out=np.full(len(ids), self.split == "val"))

    def useful_voxels(self, pieces: dict[str, np.ndarray]) -> np.ndarray:
        """How many voxels each piece has to learn from."""
        return pieces["voxels"]

    def pieces(self, part: Part) -> dict[str, np.ndarray]:
        """Each piece's `centers` and numbers of `voxels` and `labels`, and the part's `codes`."""
        _stats(part).measures.require_fit(self.window.voxel_size, str(part.file.path), VOXEL_OPTION)
        return cached_arrays(self._key(part, "counts"), lambda: self._store_pieces(part))

    def _key(self, part: Part, piece: int | str) -> str:
        return fingerprint(part.key, repr((self.window.voxel_size, self.window.side, piece)))

    def _store_pieces(self, part: Part) -> dict[str, np.ndarray]:
        cloud, window, centers, counts = part.cloud(), self.window, [], []
        codes = cloud.fields.get(POINT_LABELS, np.full(len(cloud), -1))
        for number, (center, inside, margin) in enumerate(window.squares(cloud.points)):
            piece = thinned(cloud.select(np.r_[inside, margin]), window.voxel_size / 4)[0]
            store_arrays(self._key(part, number), {"points": piece.points, **piece.fields})
            cells = thinned(PointCloud(cloud.points[inside]), window.voxel_size)[0]
            centers.append(center)
            counts.append((len(cells), (codes[inside] >= 0).sum()))
        voxels, labels = np.array(counts).T
        return {
            "voxels": voxels,
            "labels": labels,
            "codes": np.unique(codes),
            "centers": np.array(centers),
        }

    def part_at(self, row: int) -> Part:
        return self.items[row][0]

    def source(self, row: int) -> str:
        return str(self.part_at(row).file.path)

    def read_points(self, row: int) -> PointCloud:
        """With the file's own codes as labels, if it has any."""
        part, piece = self.items[row]
        if piece is None:
            return part.cloud()
        if (arrays := load_arrays(self._key(part, piece))) is None:  # the cache was deleted
            self._store_pieces(part)
            arrays = load_arrays(self._key(part, piece)) or {}
        return PointCloud(arrays.pop("points"), arrays)

    def facts(self) -> Iterator[tuple[str, SceneStats]]:
        for part in map(self.part_at, self.rows.tolist()):
            stats = _stats(part)
            digest = fingerprint(stats.digest, repr(part.shares))
            labelled = stats.labelled and part.file.is_labelled
            yield str(part.file.path), stats._replace(digest=digest, labelled=labelled)

    def __str__(self) -> str:
        count = len({part.file.name for part in self.used_parts()})
        scans = f"{count} {'scan' if count == 1 else 'scans'} of the {self.split} split"
        return f"{len(self)} pieces of {scans}" if len(self) > count else scans


def _stats(part: Part) -> SceneStats:
    assert part.file.info.stats is not None
    return part.file.info.stats


def _large_enough(voxels: np.ndarray) -> list[int]:
    return np.flatnonzero(voxels >= np.clip(voxels.max(), 1, _MIN_VOXELS)).tolist()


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
