"""What the datasets for detection share."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median_low
from typing import Any

import numpy as np
import torch

from pcssl.errors import PcsslError, require_count, suggest
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import Boxes, PointCloud

from ..base import PointDataset, Sample
from ..scenes.base import SceneDataset, require_scenes
from .pasting import ObjectBank

_LONGEST_IN_VOXELS = 48


class BoxDataset(SceneDataset):
    """Scenes with `boxes`, whose labels are indices into `classes`.

    Args:
        paste: For training: by class, the number of objects up to which a scene is filled with
            those of other scenes, as in SECOND.
    """

    inherits_voxel_size = False  # the size of the objects decides

    def __init__(self, paste: Mapping[str, int] | None = None, **inherited: Any) -> None:
        self._boxes: dict[int, Boxes | None] = {}
        super().__init__(**inherited)
        for name, count in (paste or {}).items():
            if name not in self.classes:
                raise PcsslError(f"paste names the class {name!r}. {suggest(name, self.classes)}")
            require_count(f"paste.{name}", count, 0)
        self.paste = {self.classes.index(name): count for name, count in (paste or {}).items()}
        self._bank: ObjectBank | None = None

    @classmethod
    def found_in(cls, root: Path) -> list["BoxDataset"]:
        """Datasets that together hold all labelled scenes in `root`; none for another layout."""
        return []

    def read_points(self, row: int) -> PointCloud:
        raise NotImplementedError

    def read_boxes(self, row: int) -> Boxes | None:
        """None for an unlabelled scene. A scene without objects has zero boxes."""
        raise NotImplementedError

    def box_source(self, row: int, box: int) -> str:
        """Where a user finds that box."""
        return f"Box {box + 1} of {self.source(row)}"

    def stored_boxes(self, row: int) -> Boxes | None:
        if row not in self._boxes:
            self._boxes[row] = self.read_boxes(row)
        return self._boxes[row]

    def read(self, row: int) -> PointCloud:
        boxes = self.stored_boxes(row)
        return replace(self.read_points(row), boxes=boxes)

    def require_points_in_boxes(self) -> None:
        """Refuse a user's boxes if they seem to follow another convention."""

    def all_boxes(self) -> Boxes:
        parts = [Boxes.of()]
        for row in track(self.rows.tolist(), "reading boxes", len(self)):
            if (boxes := self.stored_boxes(row)) is None:
                raise PcsslError(
                    f"{self.source(row)} has no labels. It can serve pre-training, but no detector."
                )
            parts.append(boxes)
        return Boxes.join(parts)

    def mean_sizes(self) -> list[list[float]]:
        """Each class's mean box size. A class without boxes gets the mean of all boxes, or 1."""
        boxes = self.all_boxes()
        usual = boxes.sizes if len(boxes) else torch.ones(1, 3)
        by_class = (boxes.sizes[boxes.labels == label] for label in range(len(self.classes)))
        means = [(sizes if len(sizes) else usual).mean(dim=0).tolist() for sizes in by_class]
        return [[float(f"{side:.4g}") for side in size] for size in means]

    def fitting_voxel(self, voxels_high: int) -> float:
        """The smallest class is so many voxels across, if the points and the largest allow that."""
        self.require_points_in_boxes()
        sizes = self.mean_sizes()
        smallest, longest = min(map(geometric_mean, sizes)), max(map(max, sizes))
        spacing = median_low(stats.measures.spacing for _, stats in self.facts())
        return float(f"{max(smallest / voxels_high, longest / _LONGEST_IN_VOXELS, spacing):.2g}")

    def collect_objects(self) -> None:
        """For `paste`, from these scenes alone. Call it before the loader's workers start."""
        if self.paste:
            scenes = map(self.scene, track(range(len(self)), "collecting objects", len(self)))
            self._bank = ObjectBank(scenes, self.paste)

    def subset(self, indices: np.ndarray) -> Any:
        part = super().subset(indices)
        part._bank = None
        return part

    def __getitem__(self, key: int | tuple[int, int]) -> Sample:
        if self._bank is None or not isinstance(key, tuple):
            return super().__getitem__(key)
        index, seed = key
        scene = self._bank.fill(self.scene(index), derive_rng("paste", seed))
        return self.make_sample(index, self.preprocessing(scene, seed))

    def with_point_fraction(self, share: float, seed: int) -> Any:
        raise PcsslError("point_fraction needs labels of points. For boxes, set label_fraction.")


def require_boxes(dataset: PointDataset, user: str) -> BoxDataset:
    if not isinstance(dataset, BoxDataset):
        raise PcsslError(
            f"{user} needs boxes, which {type(dataset).__name__} lacks. Set dataset.type to "
            "ScanNetBoxes, SUNRGBD, KITTI, ONCE, BoxFolder, ProceduralRoomBoxes or "
            "ProceduralSweeps."
        )
    require_scenes(dataset, user)
    return dataset
