"""The unit that is trained on or scored: a file, or part of a scan."""

from dataclasses import dataclass, replace

import numpy as np

from pcssl.runtime import spill
from pcssl.runtime.cache import cached_arrays, fingerprint
from pcssl.structures import PointCloud

from ..leaks import Overlap, shared_mask, sketch_scan
from .index import IndexedFile


@dataclass(frozen=True, eq=False)
class Part:
    """
    Args:
        shares: The part is the strip between these shares of the points, along the longest side.
        without: It lacks the points that it shares with these other parts, or sketches of scans.
    """

    file: IndexedFile
    shares: tuple[float, float] = (0.0, 1.0)
    without: tuple[tuple[Overlap, "Part | np.ndarray"], ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.shares == (0, 1) and not self.without

    @property
    def title(self) -> str:
        notes = [] if self.shares == (0, 1) else ["{:.0%} to {:.0%}".format(*self.shares)]
        if self.without:
            notes.append("less shared points")
        return f"{self.file.name} ({'; '.join(notes)})" if notes else self.file.name

    @property
    def key(self) -> str:
        """For the cache."""
        others = (o.key if isinstance(o, Part) else o.tobytes().hex() for _, o in self.without)
        return fingerprint(self.file.info.key, repr(self.shares), *others)

    def strip(self, first: float, end: float) -> "Part":
        return replace(self, shares=(first, end))

    def cloud(self) -> PointCloud:
        return self.cut(self.file.cloud())

    def cut(self, whole: PointCloud) -> PointCloud:
        strip = self._strip_of(whole)
        return strip.select(spill.rows_where(self.unshared())) if self.without else strip

    def _strip_of(self, cloud: PointCloud) -> PointCloud:
        if self.shares == (0, 1):
            return cloud
        sample = spill.every(cloud.points, 1 + (len(cloud) - 1) // spill.MOST_ROWS)
        axis = sample[:, :2].std(axis=0).argmax()
        along = spill.by_chunks(lambda part: part[:, axis], cloud.points)
        ordered = spill.by_chunks(np.copy, along)
        ordered.sort()
        first, end = (round(share * len(cloud)) for share in self.shares)
        first = min(first, len(cloud) - 1)

        def among_lowest(count: int) -> np.ndarray:
            """A mask of so many points. Of equal ones, the first in the file count."""
            if count >= len(along):
                return np.ones(len(along), bool)
            mask, ties = along < ordered[count], count - ordered.searchsorted(ordered[count])
            mask[spill.rows_where(along == ordered[count])[:ties]] = True
            return mask

        is_inside = among_lowest(max(end, first + 1)) & ~among_lowest(first)
        return cloud.select(spill.rows_where(is_inside))

    def unshared(self) -> np.ndarray:
        """A mask of the strip's points that are in none of `without`."""

        def compute() -> dict[str, np.ndarray]:
            points = self._strip_of(self.file.cloud()).points
            mask = np.ones(len(points), bool)
            for overlap, other in self.without:
                surface = other.cloud().points if isinstance(other, Part) else other
                mask &= ~shared_mask(points, surface, overlap)
            return {"mask": mask}

        return cached_arrays(fingerprint("unshared", self.key), compute)["mask"]

    def sketched_points(self) -> np.ndarray:
        return self.file.sketched_points() if self.is_whole else self.cloud().points

    def sketch(self) -> np.ndarray:
        if self.is_whole:
            return self.file.info.sketch
        key = fingerprint("sketch", self.key)
        return cached_arrays(key, lambda: {"sketch": sketch_scan(self.cloud().points)})["sketch"]
