"""What the datasets of scenes share."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pcssl.errors import PcsslError
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import derive_seed
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..base import PointDataset, Sample
from ..transforms import SceneWindow
from ..transforms.frames import cloud_to_z_up
from .facts import Facts, require_channels

VOXEL_OPTION = "--cfg-options voxel_size="


class SceneDataset(PointDataset):
    """Its clouds may have the fields `label`, a place in `classes`, and `instance`; -1 is none."""

    pass_size = 2
    # The number by which files name each class; by default its place.
    codes: Sequence[int] = ()
    # The classes that have no instances to find.
    stuff: Sequence[str] = ("wall", "floor", "ceiling")

    def __init__(self, **inherited: Any) -> None:
        super().__init__(**inherited)
        self._facts: dict[int, Facts] = {}
        self._few_labels: tuple[float, int] | None = None

    def source(self, row: int) -> str:
        """The file or folder to name in a message."""
        raise NotImplementedError

    def scene(self, index: int) -> PointCloud:
        """All of it, with z up."""
        cloud = cloud_to_z_up(self.read(int(self.rows[index])), self.up_axis)
        if self._few_labels is None or POINT_LABELS not in cloud.fields:
            return cloud
        (share, seed), fields = self._few_labels, dict(cloud.fields)
        labelled = np.flatnonzero(fields[POINT_LABELS] >= 0)
        order = labelled[_lots(cloud.points[labelled], seed).argsort(kind="stable")]
        for name in fields.keys() & {POINT_LABELS, INSTANCES}:
            fields[name] = fields[name].copy()
            fields[name][order[max(1, round(share * len(order))) :]] = -1
        return replace(cloud, fields=fields)

    def with_point_fraction(self, share: float, seed: int) -> Self:
        """With only that share of each scene's labels. A larger one contains a smaller."""
        if not isinstance(share, int | float) or not 0 < share <= 1:
            raise PcsslError(
                f"point_fraction must be above 0 and at most 1, such as 0.001, not {share!r}."
            )
        part = copy(self)
        part._few_labels = share, seed
        return part

    def __getitem__(self, key: int | tuple[int, int]) -> Sample:
        index, seed = key if isinstance(key, tuple) else (key, None)
        return self.make_sample(index, self.preprocessing(self.scene(index), seed))

    def facts(self) -> Iterator[tuple[str, Facts]]:
        """Each scene's source and facts. The first call reads them all."""
        new = [row for row in self.rows.tolist() if row not in self._facts]
        for row in track(new, f"reading the {self.split} split", len(new)):
            self._facts[row] = Facts.of(cloud_to_z_up(self.read(row), self.up_axis))
        return ((self.source(row), self._facts[row]) for row in self.rows.tolist())

    def _read_all(self) -> list[tuple[bytes, str]]:
        return [(bytes.fromhex(own.digest), own.checksum) for _, own in self.facts()]

    @property
    def has_labels(self) -> bool:
        return any(own.labelled for _, own in self.facts())

    def require_channels(self, channels: Mapping[str, int]) -> None:
        for source, own in self.facts():
            require_channels(channels, own.channels, source)

    def require_voxel_size(self, size: float) -> None:
        for source, own in self.facts():
            own.measures.require_fit(size, source, VOXEL_OPTION)

    def require_suits(self, channels: Mapping[str, int], voxel_size: float) -> None:
        self.require_channels(channels)
        self.require_voxel_size(voxel_size)

    def require_instances(self) -> None:
        for source, own in self.facts():
            if INSTANCES not in own.channels:
                raise PcsslError(
                    f"{source} has no instances. Use ScanNet, S3DIS or ProceduralRooms with them."
                )

    @property
    def window(self) -> SceneWindow:
        assert self.preprocessing.window is not None  # which `require_scenes` sees to
        return self.preprocessing.window

    def origin(self) -> dict[str, Any]:
        return {"codes": list(self.codes or range(len(self.classes)))}

    def __str__(self) -> str:
        return f"{len(self)} scene{'s' * (len(self) != 1)} of the {self.split} split"


def _lots(points: np.ndarray, seed: int) -> np.ndarray:
    """Random numbers that follow from the coordinates, so that overlapping pieces draw alike."""
    lots = np.full(len(points), derive_seed("labelled points", seed), np.uint64)
    for bits in np.ascontiguousarray(points.T, np.float64).view(np.uint64):
        for _ in range(2):
            lots = (lots ^ bits ^ lots >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return lots


def require_scenes(dataset: PointDataset, user: str) -> SceneDataset:
    if not isinstance(dataset, SceneDataset):
        raise PcsslError(
            f"{user} needs scenes, and {type(dataset).__name__} holds objects. Set dataset.type to "
            "ScanNet, S3DIS, SceneFolder or ProceduralRooms."
        )
    if dataset.preprocessing.window is None:
        raise PcsslError(f"{user} needs windows. Set preprocessing to one SceneWindow.")
    return dataset
