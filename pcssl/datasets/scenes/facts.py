"""A scene's spacing, size and channels, and whether a model suits them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from pcssl import ops
from pcssl.errors import PcsslError
from pcssl.runtime import spill
from pcssl.structures import POINT_LABELS, PointCloud

from ..base import checksum, points_digest
from ..transforms.windows import usual_bounds

_PROBES, _COLUMNS = 64, 16
_MIN_POINTS_TO_JUDGE = 200
_SMALLEST_VOXEL = 0.25  # in spacings; a smaller voxel has no neighbours
_SMALLEST_EXTENT, _TALLEST = 4, 500  # in voxels


class Measures(NamedTuple):
    points: int
    spacing: float  # the typical distance to the fourth neighbour
    extent: float  # the longest side in plan
    height: float  # of the taller columns, whatever the slope of the ground
    wide_spacing: float  # the upper quartile of that distance, as far from a sensor

    @classmethod
    def of(cls, points: np.ndarray) -> "Measures":
        low, high = usual_bounds(points)

        def centered(some: np.ndarray) -> torch.Tensor:
            return torch.from_numpy((some - (low + high) / 2).astype(np.float32))

        probes = centered(points[np.random.default_rng(0).integers(len(points), size=_PROBES)])
        parts = (centered(points[part]) for part in spill.chunks(len(points)))
        nearest = [ops.knn(probes[None], part[None], min(5, len(part)))[0][0] for part in parts]
        distances = torch.cat(nearest, dim=1).sort(dim=1).values[:, :5][:, -1]
        spacing, wide_spacing = float(distances.median()), float(distances.quantile(0.75))
        few = centered(spill.every(points, 1 + len(points) // 100_000))
        extent = float((high - low)[:2].max())
        cells = (few[:, :2] * (_COLUMNS / (extent or 1))).floor().clamp(-_COLUMNS, _COLUMNS)
        columns, rows = (cells[:, 0] * 4 * _COLUMNS + cells[:, 1]).unique(return_inverse=True)
        ends = ops.grid_pool(torch.stack([few[:, 2], -few[:, 2]], 1), rows, len(columns), "max")
        return cls(len(points), spacing, extent, float(ends.sum(dim=1).quantile(0.9)), wide_spacing)

    def fitting_voxel(self, voxels_high: int = 64) -> float:
        """The size at which neighbours touch, and the scene is at most so many voxels high."""
        touching = max(1.5 * self.spacing, 1.2 * self.wide_spacing)
        size = max(touching, self.height / voxels_high, self.extent / 1e5)
        return float(f"{size:.2g}") or 1.0

    def scaled(self, factor: float) -> "Measures":
        return Measures(self.points, *(factor * length for length in self[1:]))

    def require_dense_for(self, voxel_size: float, source: str) -> None:
        """Refuse a scan that is too sparse for a trained model, unless its units may be wrong."""
        is_sparse = voxel_size < _SMALLEST_VOXEL * self.spacing
        is_in_scale = self.height < _TALLEST * voxel_size
        if self.points >= _MIN_POINTS_TO_JUDGE and is_sparse and is_in_scale:
            raise PcsslError(
                f"{source} is far sparser than the data that the model was trained on: its points "
                f"lie {self.spacing:.2g} apart, and no voxel of {voxel_size:g} would have a "
                "neighbour. Use a denser scan, or train on scans like this one."
            )

    def require_fit(self, voxel_size: float, source: str, option: str | None) -> None:
        """`option` is the command-line option that sets the voxel size, if there is one."""
        if self.points < _MIN_POINTS_TO_JUDGE or not self.extent:
            return
        if voxel_size < _SMALLEST_VOXEL * self.spacing:
            fault = f"whose points lie {self.spacing:.2g} apart: no voxel would have a neighbour"
        elif self.extent < _SMALLEST_EXTENT * voxel_size:
            fault = f"which is only {self.extent:.2g} long"
        else:
            return
        way_out = "Scale its points to the units that the model was trained in."
        if option is not None:
            way_out = "If the scan is in other units, convert the size to them. Else try "
            way_out += f"{option}{self.fitting_voxel():g}"
        raise PcsslError(
            f"The voxel size {voxel_size:g} does not suit {source}, {fault}. {way_out}"
        )


class SceneStats(NamedTuple):
    digest: str
    checksum: str
    channels: dict[str, int]
    constant: Sequence[str]  # the channels that have one value throughout
    labelled: bool
    units: Sequence[float] | None  # of a file that was converted: metres in plan and in height
    measures: Measures

    @classmethod
    def of(cls, cloud: PointCloud) -> "SceneStats":
        labelled = POINT_LABELS in cloud.fields and bool((cloud.fields[POINT_LABELS] >= 0).any())
        digest, measures = points_digest(cloud.points).hex(), Measures.of(cloud.points)
        units = cloud.header.get("units")
        constant = [name for name, values in cloud.fields.items() if _is_constant(values)]
        return cls(digest, checksum(cloud), widths(cloud), constant, labelled, units, measures)


def _is_constant(values: np.ndarray) -> bool:
    return all((values[part] == values[0]).all() for part in spill.chunks(len(values)))


def useful_channels(scenes: Sequence[SceneStats]) -> dict[str, int]:
    """The fields that every scene has and that vary in some, name to width."""
    shared = dict(set.intersection(*(set(stats.channels.items()) for stats in scenes)))
    constant = set.intersection(*(set(stats.constant) for stats in scenes))
    return {name: width for name, width in shared.items() if name not in constant}


def widths(cloud: PointCloud) -> dict[str, int]:
    return {name: values[0].size for name, values in cloud.fields.items()}
