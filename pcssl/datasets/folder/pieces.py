"""The pieces into which a folder's scans are cut for training."""

from collections.abc import Iterator

import numpy as np

from pcssl.runtime.cache import cached_arrays, fingerprint, load_arrays, store_arrays
from pcssl.runtime.progress import track
from pcssl.structures import POINT_LABELS, PointCloud

from ..base import Listing
from ..scenes.base import VOXEL_OPTION, SceneDataset
from ..scenes.facts import SceneStats
from ..transforms.windows import thinned
from .base import FolderBase
from .parts import Part

# A piece with fewer voxels inside its square is only a corner of the scan, or an outlier.
_MIN_VOXELS = 32


class ScanPieces(FolderBase, SceneDataset):
    """Scans of any size. Those to train on are cut into pieces, and those to score stay whole."""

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
