"""A user's file or array as one object: z up, as points, and of a bounded size."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcssl import io
from pcssl.errors import PcsslError
from pcssl.io.coordinate_systems import is_geographic
from pcssl.runtime import spill
from pcssl.structures import PointCloud

from .transforms import Preprocessing, RemoveStrays, SamplePoints, SampleSurface
from .transforms.frames import check_up_axis, cloud_to_z_up
from .transforms.strays import without_missed_returns, without_strays

KEPT_POINTS = 16_384
# The fields of a file that a backbone can read.
CHANNELS = ("color", "normal", "intensity", "extra")
# The Earth's coordinates in micrometres stay below this.
_LARGEST_COORDINATE = 1e15
_MAX_DEGREES, _MAX_SLENDERNESS, _MIN_POINTS_TO_JUDGE = 360, 200, 20
# With less to parse than this, workers take longer to start than they save.
_SPREAD_BYTES, _BYTES_PER_FILE = 100 << 20, 20 << 10


@dataclass(frozen=True)
class ObjectReader:
    """Training and every command read through this, and so see the same points of a file.

    Args:
        up_axis: Of the files. By default z, or y in a format that prescribes it.
        columns: The name of each column, for the files that do not name their own.
        kept_points: Larger clouds are thinned to this many at random, always alike.
        removes_strays: Whether the preprocessing starts by removing strays. A large cloud then
            loses them before it is thinned, or its missed returns would crowd the object out.
    """

    up_axis: str | None = None
    columns: str | Sequence[str] | None = None
    kept_points: int | None = KEPT_POINTS
    removes_strays: bool = True

    def __post_init__(self) -> None:
        check_up_axis(self.up_axis or "z")

    @classmethod
    def before(
        cls,
        preprocessing: Preprocessing,
        up_axis: str | None = None,
        columns: str | Sequence[str] | None = None,
    ) -> "ObjectReader":
        """A reader that keeps enough points for `preprocessing` to draw from."""
        count = preprocessing.count
        removes_strays = any(
            isinstance(step, RemoveStrays) for step in preprocessing.transforms[:1]
        )
        return cls(up_axis, columns, count and max(KEPT_POINTS, 2 * count), removes_strays)

    def __call__(self, source: PointCloud | str | Path) -> PointCloud:
        name = "The cloud" if isinstance(source, PointCloud) else source
        cloud = source if isinstance(source, PointCloud) else self.read(source)
        kept = self.thin(self.as_points(cloud, name))
        require_shape(kept, name)
        return kept

    def read(self, path: str | Path) -> PointCloud:
        return io.read(path, self.columns, if_unnamed=True)

    def as_points(self, cloud: PointCloud, source: str | Path) -> PointCloud:
        check_coordinates(cloud, source)
        cloud = cloud_to_z_up(cloud, self.up_axis or cloud.header.get("up_axis", "z"))
        if not cloud.is_mesh:
            return cloud
        try:  # a mesh's vertices are only its corners
            return SampleSurface()(cloud, np.random.default_rng(0))
        except PcsslError as error:
            raise PcsslError(f"{source} has only faces without area. Export it again.") from error

    def thin(self, cloud: PointCloud) -> PointCloud:
        if self.kept_points is None or len(cloud) <= self.kept_points:
            return cloud
        if self.removes_strays:
            cloud = without_strays(cloud)
        return SamplePoints(min(self.kept_points, len(cloud)))(cloud, np.random.default_rng(0))


def require_shape(cloud: PointCloud, source: str | Path) -> None:
    """Refuse one or two distinct points, which look the same for any object once normalised."""
    if len(set(map(tuple, cloud.points[:4].tolist()))) == 4:  # of which one may be a missed return
        return
    others = without_missed_returns(cloud).points
    for count in ("one point", "two points"):
        others = others[(others != others[0]).any(axis=1)]
        if not len(others):
            raise PcsslError(
                f"{source} has no shape: it holds only {count}, apart from repeats and missed "
                "returns. Leave it out, or export it again."
            )


def check_coordinates(cloud: PointCloud, source: str | Path) -> None:
    if (largest := _largest(cloud.points)) > _LARGEST_COORDINATE:
        raise PcsslError(
            f"{source} has the coordinate {largest:.3g}, and the limit is "
            f"{_LARGEST_COORDINATE:.0g}. It is damaged, or no cloud; export it again."
        )
    if _is_in_degrees(cloud):
        raise PcsslError(
            f"x and y of {source} seem to be degrees of longitude and latitude, so its distances "
            "mean nothing. Project it to the unit of z."
        )


def _largest(points: np.ndarray) -> float:
    return max(max(points[part].max(), -points[part].min()) for part in spill.chunks(len(points)))


def _is_in_degrees(cloud: PointCloud) -> bool:
    """By its coordinate system, or by its shape: terrain in degrees is far taller than wide."""
    sample = spill.every(cloud.points, 1 + len(cloud) // 1000)
    distance = np.abs(sample[:, :2]).max()
    if distance > _MAX_DEGREES:
        return False
    if is_geographic(cloud):
        return True
    low, high = np.sort(sample, axis=0)[[len(sample) // 20, -1 - len(sample) // 20]]
    width, height = (high - low)[:2].max(), (high - low)[2]
    is_needle = 0 < _MAX_SLENDERNESS * width < height and width < distance / 100
    return bool(is_needle) and len(sample) >= _MIN_POINTS_TO_JUDGE


def worth_spreading(paths: Sequence[str]) -> bool:
    """Whether parsing these files is work enough for several processes."""
    total = 0
    for path in paths:
        with suppress(OSError):
            total += os.path.getsize(path) + _BYTES_PER_FILE
        if total > _SPREAD_BYTES:
            return True
    return False
