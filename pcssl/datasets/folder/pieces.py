"""The pieces into which a folder's scans are cut for training."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from pcssl.ops.points.squares import within
from pcssl.runtime import spill
from pcssl.runtime.cache import cached_arrays, fingerprint, map_arrays, store_arrays
from pcssl.runtime.progress import track
from pcssl.structures import POINT_LABELS, PointCloud

from ..base import Listing, Sample
from ..scenes.base import VOXEL_OPTION, SceneDataset
from ..scenes.facts import SceneStats, useful_channels
from ..transforms import GroundWindow
from ..transforms.windows import thinned
from .base import FolderBase
from .parts import Part
from .window_draws import WindowDraws

# A piece with fewer voxels inside its square is only a corner of the scan, or an outlier.
_MIN_VOXELS = 32
_ANYWHERE = 0.5  # the share of windows that are not drawn at a label
_WINDOWS_OF_AN_EPOCH = 2000  # at most, unless there are more pieces


class ScanPieces(FolderBase, SceneDataset):
    """Scans of any size. Those to train on are cut into pieces, and those to score stay whole."""

    _draws: WindowDraws | None = None

    @cached_property
    def _counts(self) -> dict[str, dict[str, np.ndarray]]:
        return {}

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
        """The part's class `codes`, and arrays with a row for each of its pieces.

        `centers` are the squares' centres. The others count what lies inside a square: `stored`
        points, `points` after thinning, `voxels`, `labels`, and labels `by_code`.
        """
        if (key := self._key(part, "counts")) not in self._counts:
            size = self.window.voxel_size
            _stats(part).measures.require_fit(size, str(part.file.path), VOXEL_OPTION)
            self._counts[key] = cached_arrays(key, lambda: self._store_pieces(part))
        return self._counts[key]

    def _key(self, part: Part, piece: int | str) -> str:
        return fingerprint(part.key, repr((self.window, piece)))

    def _store_pieces(self, part: Part) -> dict[str, np.ndarray]:
        window, centers, counts, by_code = self.window, [], [], []
        cloud = part.cloud()
        has_labels = POINT_LABELS in cloud.fields
        codes = spill.value_counts(cloud.fields[POINT_LABELS])[0] if has_labels else np.array([-1])
        for number, (center, inside, square) in enumerate(window.squares(cloud)):
            piece = window.thinned(square, window.voxel_size / 4)[0]
            store_arrays(self._key(part, number), {"points": piece.points, **piece.fields})
            labels = square.fields.get(POINT_LABELS, np.full(len(inside), -1))[: len(inside)]
            points = thinned(PointCloud(square.points[: len(inside)]), window.voxel_size / 2)[0]
            voxels = thinned(points, window.voxel_size)[0]
            centers.append(center)
            counts.append((len(voxels), len(points), len(inside), (labels >= 0).sum()))
            by_code.append(np.bincount(codes.searchsorted(labels), minlength=len(codes)))
        totals = dict(
            zip(("voxels", "points", "stored", "labels"), np.array(counts).T, strict=True)
        )
        return totals | {"codes": codes, "by_code": np.array(by_code), "centers": np.array(centers)}

    def for_training(self) -> Self:
        """For windows of `most_points`, a piece stands once for each window that it would fill."""
        window = self.preprocessing.window
        is_cut = all(piece is not None for _, piece in self.items)
        if not (isinstance(window, GroundWindow) and window.most_points and is_cut):
            return self
        items = [self.items[row] for row in self.rows.tolist()]
        counts = {part: self.pieces(part) for part in self.used_parts()}
        fills = np.array([counts[part]["points"][n] for part, n in items]) / window.most_points
        repeats = (fills * min(1, _WINDOWS_OF_AN_EPOCH / fills.sum())).round().clip(min=1)
        repeated = self.subset(np.arange(len(self)).repeat(repeats.astype(int)))
        codes = self.codes if self.uses_labels else ()
        repeated._draws = WindowDraws(self.rows, items, counts, codes, _ANYWHERE if codes else 1.0)
        return repeated

    def labelled_share(self) -> float:
        items = {self.items[row] for row in self.rows.tolist()}
        if any(piece is None for _, piece in items):
            return super().labelled_share()
        counts = {part: self.pieces(part) for part in self.used_parts()}
        labels, points = (
            sum(counts[part][key][piece] for part, piece in items) for key in ("labels", "stored")
        )
        return super().labelled_share() * labels / points

    def __getitem__(self, key: int | tuple[int, int]) -> Sample:
        """A window of `most_points` is drawn from any piece, whatever the index."""
        if self._draws is None:
            return super().__getitem__(key)
        index, seed = key if isinstance(key, tuple) else (key, int(self.rows[key]) * 2**32 + key)
        rng, window = np.random.default_rng(seed), self.window
        assert isinstance(window, GroundWindow)
        row, label = self._draws.draw(rng)
        cloud = self._sampled_fields(self.scene_at(row))
        anchors = self._is_inside(row, cloud)
        if label is not None:
            labels = cloud.fields[POINT_LABELS]
            # Thinning, or `point_fraction`, may have taken the piece's few labels of that class.
            choices = (anchors & (labels == label), labels >= 0, anchors)
            anchors = next((choice for choice in choices if choice.any()), anchors)
        rows = np.flatnonzero(anchors) if anchors.any() else np.arange(len(cloud))
        return self.make_sample(index, window.around(cloud, rows, rng))

    def without_margin(self, index: int) -> PointCloud:
        cloud = super().without_margin(index)
        return cloud.select(np.flatnonzero(self._is_inside(int(self.rows[index]), cloud)))

    def _is_inside(self, row: int, cloud: PointCloud) -> np.ndarray:
        part, piece = self.items[row]
        if piece is None:
            return np.ones(len(cloud), bool)
        return within(cloud.points, self.pieces(part)["centers"][piece], self.window.width / 2)

    def useful_channels(self) -> dict[str, int]:
        """Only those that the held-out scans have too, since they will be scored."""
        files = [f for f in self.folder.index.files if f.is_labelled or not self.uses_labels]
        return useful_channels([_stats(Part(file)) for file in files])

    def part_at(self, row: int) -> Part:
        return self.items[row][0]

    def source(self, row: int) -> str:
        return str(self.part_at(row).file.path)

    def read_points(self, row: int) -> PointCloud:
        """With the file's own codes as labels, if it has any."""
        part, piece = self.items[row]
        if piece is None:
            return part.cloud()
        if (arrays := map_arrays(self._key(part, piece))) is None:  # the cache was deleted
            self._store_pieces(part)
            arrays = map_arrays(self._key(part, piece)) or {}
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
        pieces = len(np.unique(self.rows))
        return f"{pieces} pieces of {scans}" if pieces > count else scans


def _stats(part: Part) -> SceneStats:
    assert part.file.info.stats is not None
    return part.file.info.stats


def _large_enough(voxels: np.ndarray) -> list[int]:
    return np.flatnonzero(voxels >= np.clip(voxels.max(), 1, _MIN_VOXELS)).tolist()
