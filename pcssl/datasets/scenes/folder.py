"""A folder of scans as a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError, require_share
from pcssl.io.box_files import VALUES
from pcssl.io.label_csv import SKIPPED_COLUMNS, SPLIT
from pcssl.io.las import SUFFIXES as LAS
from pcssl.io.tables import as_csv
from pcssl.registry import DATASETS
from pcssl.runtime.cache import cached_arrays, fingerprint, load_arrays, store_arrays
from pcssl.runtime.progress import track
from pcssl.structures import POINT_LABELS, PointCloud

from ..base import VALIDATION_SHARE, Listing
from ..reuse import reused
from ..transforms import SceneWindow
from ..transforms.windows import thinned
from .base import VOXEL_OPTION, SceneDataset
from .facts import Facts
from .scans import Scan, ScanReader
from .sides import Survey, also_holding_out, assign, divide, survey

# A piece that is answerable for fewer voxels is a mere corner, or an outlier.
_LEAST_VOXELS = 32


@DATASETS.register_module()
class SceneFolder(SceneDataset):
    """Your own scans of any size, whose labels are a field of each file.

    The splits to learn from hold the scans cut into pieces, and those to score hold them whole.

    Args:
        root: A folder, perhaps with `train`, `val` and `test` in it, or one file.
        label_field, unlabelled: See `ScanReader`.
        labelled: Labels are needed.
        with_unlabelled: Take the scans without labels too.
        test_share, split_seed: Of the scans that are held out if no split is given; of a single
            scan, a strip is. A share of None holds out every scan.
        learned_by: A checkpoint. The scans whose labels it has learned are never held out.
    """

    needs_boxes = False

    def __init__(
        self,
        root: str | Path,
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
        require_share(test_share=test_share or 0)
        self.root, reading = root, (up_axis, columns, label_field, unlabelled)
        self.reader = ScanReader(*reading, reads_labels=not self.needs_boxes)

        def surveyed(reader: ScanReader) -> Survey:
            return reused((str(root), reader, skip_bad), lambda: survey(root, reader, skip_bad))

        given, self.bad, has_box_files = surveyed(self.reader)
        scans = [scan for own in given.values() for scan in own]
        self.any_labels = len({code for scan in scans for code in scan.codes}) > 1
        has_boxes = any(scan.boxes is not None for scan in scans)
        if self.needs_boxes and not has_boxes:
            name = Path(scans[0].name)
            raise PcsslError(
                f"No scan in {root} has a file of boxes. Put those of {name} into "
                f"{name.with_suffix('.boxes.csv')}, under the header label,{','.join(VALUES)}."
            )
        if labelled and not (self.any_labels or has_boxes):
            why = self.reader.why_unlabelled(scans[0].path)
            raise PcsslError(f"The scans in {root} have no classes to tell apart. {why}")
        origin = Checkpoint.load(learned_by).origin if learned_by else {}
        self.learned: dict[str, float] = origin.get("learned_scans", {})
        self.sides = given
        if self.any_labels or has_boxes:
            self.sides = assign(given, test_share, split_seed, self.learned)
        if has_box_files and not labelled:  # nor does pre-training see a detector's test
            boxed = surveyed(ScanReader(*reading, reads_labels=False)).given
            self.sides = also_holding_out(
                self.sides, assign(boxed, test_share, split_seed, self.learned)
            )
        self.with_unlabelled = not self.needs_boxes and (with_unlabelled or not self.any_labels)
        self.split, self.split_seed = inherited.get("split", "train"), split_seed
        super().__init__(**inherited)

    def list_split(self, split: str) -> Listing:
        train, val, test = (self.sides[side] for side in ("train", "val", "test"))
        if self.split in ("fit", "val") and not any(scan.is_labelled for scan in val):
            labelled = [scan for scan in train if scan.is_labelled]
            fit, val = divide(labelled, VALIDATION_SHARE, f"val {self.split_seed}")
            train = fit + [scan for scan in train if not scan.is_labelled]
        scored = test if any(scan.is_labelled for scan in test) else val
        scans = {"val": val, "test": scored}.get(self.split, train)
        self.scans = scans = [scan for scan in scans if scan.is_labelled or self.with_unlabelled]
        if not scans:
            raise PcsslError(
                f"{self.root} leaves no scan for the {self.split} split. Add labelled scans, or "
                "train without scores by --cfg-options dataset.test_share=0."
            )
        window = self.preprocessing.window if self.split in ("train", "fit") else None
        self.items: list[tuple[Scan, int | None]] = [(scan, None) for scan in scans]
        codes: list[Any] = [scan.codes for scan in scans]
        if window is not None:
            cuts = [self._cut(scan, window) for scan in track(scans, "cutting scans", len(scans))]
            codes = [cut["codes"].tolist() for cut in cuts]  # a strip may lack some of its file's
            pieces = zip(scans, map(self._worth_learning, cuts), strict=True)
            self.items = [(scan, piece) for scan, own in pieces for piece in own]
        self.codes = sorted({code for own in codes for code in own if code >= 0})
        ids = [_title(scan) + f" #{piece}" * (piece is not None) for scan, piece in self.items]
        held_out = np.full(len(ids), self.split == "val")
        return Listing(ids, classes=[str(code) for code in self.codes], held_out=held_out)

    def _worth_learning(self, cut: dict[str, np.ndarray]) -> list[int]:
        voxels = cut["voxels"] * ((cut["labels"] > 0) | self.with_unlabelled)
        return np.flatnonzero(voxels >= np.clip(voxels.max(), 1, _LEAST_VOXELS)).tolist()

    def _cut(self, scan: Scan, window: SceneWindow) -> dict[str, np.ndarray]:
        scan.facts.measures.require_fit(window.voxel_size, str(scan.path), VOXEL_OPTION)
        return cached_arrays(_key(scan, window, "counts"), lambda: self._store(scan, window))

    def _store(self, scan: Scan, window: SceneWindow) -> dict[str, np.ndarray]:
        """Put the scan's pieces into the cache, and count their own voxels and labels."""
        cloud, counts = scan.cut(self.reader.labelled(scan.path)[0]), []
        codes = cloud.fields.get(POINT_LABELS, np.full(len(cloud), -1))
        centers = []
        for number, (center, own, around) in enumerate(window.squares(cloud.points)):
            centers.append(center)
            piece = thinned(cloud.select(np.r_[own, around]), window.voxel_size / 4)[0]
            store_arrays(_key(scan, window, number), {"points": piece.points, **piece.fields})
            cells = thinned(PointCloud(cloud.points[own]), window.voxel_size)[0]
            counts.append((len(cells), (codes[own] >= 0).sum()))
        voxels, labels = np.array(counts).T
        return {
            "voxels": voxels,
            "labels": labels,
            "codes": np.unique(codes),
            "centers": np.array(centers),
        }

    def read(self, row: int) -> PointCloud:
        (scan, piece), window = self.items[row], self.preprocessing.window
        if piece is None or window is None:
            cloud = scan.cut(self.reader.labelled(scan.path)[0])
        else:
            key = _key(scan, window, piece)
            if (arrays := load_arrays(key)) is None:  # deleted since
                self._store(scan, window)
                arrays = load_arrays(key) or {}
            cloud = PointCloud(arrays.pop("points"), arrays)
        codes = cloud.fields.get(POINT_LABELS, np.full(len(cloud), -1))
        labels = np.where(codes < 0, -1, np.searchsorted(self.codes, codes)).astype(np.int16)
        return replace(cloud, fields={**cloud.fields, POINT_LABELS: labels})

    def facts(self) -> Iterator[tuple[str, Facts]]:
        for scan, _ in (self.items[row] for row in self.rows.tolist()):
            digest = fingerprint(scan.facts.digest, repr(scan.shares))
            labelled = self.any_labels and scan.facts.labelled
            yield str(scan.path), scan.facts._replace(digest=digest, labelled=labelled)

    def fitting_voxel(self, voxels_high: int) -> float:
        return median_low(scan.facts.measures.fitting_voxel(voxels_high) for scan in self.scans)

    def records(self) -> dict[str, str]:
        rows = [(_title(scan), side) for side, own in self.sides.items() for scan in own]
        records = {SPLIT: as_csv([("file", "split"), *sorted(rows)])}
        if self.bad:
            records["skipped.csv"] = as_csv([SKIPPED_COLUMNS, *self.bad.items()])
        return records

    def origin(self) -> dict[str, Any]:
        origin: dict[str, Any] = asdict(self.reader)
        if self.with_unlabelled:
            return origin
        learned = dict(self.learned)
        for scan in self.scans:
            learned[scan.facts.digest] = max(scan.shares[1], learned.get(scan.facts.digest, 0))
        first = self.scans[0]
        is_special = first.path.suffix.lower() in LAS and first.field != "classification"
        field = self.reader.label_field or (first.field if is_special else None)
        own = {"label_field": field, "learned_scans": learned}
        return origin | own | super().origin()

    def __str__(self) -> str:
        scans = len({self.items[row][0].name for row in self.rows.tolist()})
        pieces = f"{len(self)} pieces of " * (len(self) > scans)
        return f"{pieces}{scans} scan{'s' * (scans != 1)} of the {self.split} split"


def _key(scan: Scan, window: SceneWindow, part: object) -> str:
    return fingerprint(scan.key, repr((scan.shares, window.voxel_size, window.side, part)))


def _title(scan: Scan) -> str:
    return scan.name + " ({:.0%} to {:.0%})".format(*scan.shares) * (scan.shares != (0, 1))
