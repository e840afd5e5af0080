"""What the datasets of scenes share."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from statistics import median_low
from typing import Any, Self

import numpy as np

from pcssl.errors import PcsslError, require_channels
from pcssl.runtime.progress import logger, track
from pcssl.runtime.randomness import derive_seed
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..auto import ConfigRequest
from ..base import PointDataset, Sample
from ..transforms import Preprocessing, SceneWindow
from ..transforms.frames import cloud_to_z_up
from .auto import resolve_inputs
from .facts import SceneStats, useful_channels

VOXEL_OPTION = "--cfg-options voxel_size="
_FEW_LABELS = 0.02  # of the points
_KEPT_POINTS = 2_000_000


class SceneDataset(PointDataset):
    """Scenes, whose points may have a `label` (an index into `classes`) and an `instance`.

    In both, -1 means none.
    """

    pass_size = 2
    # The number by which files name each class; by default its place.
    codes: Sequence[int] = ()
    # The classes that have no instances to find.
    stuff: Sequence[str] = ("wall", "floor", "ceiling")

    sample_name = "scene"
    # Whether the voxel size defaults to that of `--pretrained`, rather than follow from the data.
    inherits_voxel_size = True
    # Whether the scenes are known to be in metres, so that `predict` may convert scans in feet.
    is_in_metres = False

    def __init__(self, **inherited: Any) -> None:
        super().__init__(**inherited)
        self._stats: dict[int, SceneStats] = {}
        self._kept: dict[Any, PointCloud] = {}
        self._few_labels: tuple[float, int] | None = None
        self._left_out: Collection[str] = ()

    @classmethod
    def resolve_config(cls, request: ConfigRequest) -> None:
        config = request.config
        window = None if request.is_training else Preprocessing(config["preprocessing"]).window
        if window is not None and "voxel_size" in config:  # for the record of what was scored
            config["voxel_size"] = window.voxel_size
        super().resolve_config(request)

    @classmethod
    def resolve_preprocessing(cls, request: ConfigRequest) -> None:
        """Set the config's variable `voxel_size`, unless it has a value, and the inputs."""
        options = request.options(["voxels_high", "channels"])
        size = request.config.get("voxel_size")
        if size is None and request.checkpoint is not None and cls.inherits_voxel_size:
            size = request.checkpoint.model["backbone"].get("voxel_size")
        if size is None:
            if "voxels_high" not in options:
                raise PcsslError("auto needs the setting 'voxels_high'. Add it, or set voxel_size.")
            size = request.training_data([]).fitting_voxel(options["voxels_high"])
        logger.info(f"Voxel size: {size}")
        request.config["voxel_size"] = size
        resolve_inputs(request, lambda: request.training_data([]).useful_channels())

    def useful_channels(self) -> dict[str, int]:
        """The fields that a backbone can read in every scene, name to width."""
        return useful_channels([stats for _, stats in self.facts()])

    def fitting_voxel(self, voxels_high: int) -> float:
        return median_low(stats.measures.fitting_voxel(voxels_high) for _, stats in self.facts())

    def source(self, row: int) -> str:
        """The file or folder to name in a message."""
        raise NotImplementedError

    def scene(self, index: int) -> PointCloud:
        """The whole scene, with z up and without preprocessing."""
        return self.scene_at(int(self.rows[index]))

    def scene_at(self, row: int) -> PointCloud:
        """`scene`, by its row of the listing."""
        cloud = cloud_to_z_up(self.read(row), self.up_axis)
        if self._few_labels is None or POINT_LABELS not in cloud.fields:
            return cloud
        (share, seed), fields = self._few_labels, dict(cloud.fields)
        labelled = np.flatnonzero(fields[POINT_LABELS] >= 0)
        order = labelled[_lots(cloud.points[labelled], seed).argsort(kind="stable")]
        for name in fields.keys() & {POINT_LABELS, INSTANCES}:
            fields[name] = fields[name].copy()
            fields[name][order[max(1, round(share * len(order))) :]] = -1
        return replace(cloud, fields=fields)

    def without_margin(self, index: int) -> PointCloud:
        """The prepared points of a scene that belong to no other."""
        return self.window.prepared(self.scene(index))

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
        scene = self._sampled_fields(self._kept_scene(index))
        return self.make_sample(index, self.preprocessing(scene, seed))

    def without_fields(self, *names: str) -> Self:
        """A copy whose samples omit these fields, to load faster. `scene` still gives them."""
        lighter = copy(self)
        lighter._left_out = names
        return lighter

    def _sampled_fields(self, scene: PointCloud) -> PointCloud:
        fields = {name: v for name, v in scene.fields.items() if name not in self._left_out}
        return replace(scene, fields=fields)

    def _kept_scene(self, index: int) -> PointCloud:
        """The first scenes stay in memory, which for a small dataset is all of them."""
        if (scene := self._kept.get(key := (int(self.rows[index]), self._few_labels))) is None:
            scene = self.scene(index)
            if len(scene) + sum(map(len, self._kept.values())) <= _KEPT_POINTS:
                self._kept[key] = scene
        return scene

    def facts(self) -> Iterator[tuple[str, SceneStats]]:
        """Each scene's source and statistics. The first call reads them all."""
        new = [row for row in self.rows.tolist() if row not in self._stats]
        for row in track(new, f"reading the {self.split} split", len(new)):
            self._stats[row] = SceneStats.of(cloud_to_z_up(self.read(row), self.up_axis))
        return ((self.source(row), self._stats[row]) for row in self.rows.tolist())

    def _read_all(self) -> list[tuple[bytes, str]]:
        return [(bytes.fromhex(stats.digest), stats.checksum) for _, stats in self.facts()]

    @property
    def has_labels(self) -> bool:
        return any(stats.labelled for _, stats in self.facts())

    def labelled_share(self) -> float:
        """Of the points, as far as that is known without reading them."""
        return self._few_labels[0] if self._few_labels else 1.0

    @property
    def has_few_labels(self) -> bool:
        """Whether only single points are labelled, as by clicking."""
        return self.labelled_share() < _FEW_LABELS

    def require_channels(self, channels: Mapping[str, int]) -> None:
        window = self.preprocessing.window
        needed = channels if window is None else window.file_channels(channels)
        for source, stats in self.facts():
            require_channels(needed, stats.channels, source)

    def require_voxel_size(self, size: float) -> None:
        for source, stats in self.facts():
            stats.measures.require_fit(size, source, VOXEL_OPTION)

    def require_suits(self, channels: Mapping[str, int], voxel_size: float) -> None:
        self.require_channels(channels)
        self.require_voxel_size(voxel_size)

    def require_instances(self) -> None:
        for source, stats in self.facts():
            if INSTANCES not in stats.channels:
                raise PcsslError(
                    f"{source} has no instances. Use ScanNet, S3DIS or ProceduralRooms with them."
                )

    @property
    def window(self) -> SceneWindow:
        assert self.preprocessing.window is not None  # which `require_scenes` sees to
        return self.preprocessing.window

    def origin(self) -> dict[str, Any]:
        codes = {"codes": list(self.codes or range(len(self.classes)))}
        in_metres = dict.fromkeys(
            ("converts_units", "has_known_units", "skips_marked_points"), True
        )
        return codes | in_metres if self.is_in_metres else codes

    def __str__(self) -> str:
        return f"{len(self)} {'scene' if len(self) == 1 else 'scenes'} of the {self.split} split"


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
