"""The unit that is trained on or scored: a file, or part of a scan."""

from dataclasses import dataclass, replace

import numpy as np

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
        return strip.select(np.flatnonzero(self.unshared())) if self.without else strip

    def _strip_of(self, cloud: PointCloud) -> PointCloud:
        if self.shares == (0, 1):
            return cloud
        along = cloud.points[:, cloud.points[:, :2].std(axis=0).argmax()]
        first, end = (round(share * len(cloud)) for share in self.shares)
        first = min(first, len(cloud) - 1)
        return cloud.select(np.sort(along.argsort(kind="stable")[first : max(end, first + 1)]))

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
