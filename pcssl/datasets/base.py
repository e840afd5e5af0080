"""What every dataset shares: splits, the up axis and preprocessing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from pcssl.errors import PcsslError, suggest
from pcssl.registry import DATASETS
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointCloud

from .transforms import Preprocessing, TransformConfigs
from .transforms.frames import check_up_axis, to_z_up

_SPLITS = ("train", "test", "fit", "val")
_VALIDATION_SHARE = 0.2


class Sample(NamedTuple):
    cloud: PointCloud
    id: str
    place: int
    label: int | None


@dataclass(frozen=True, eq=False)
class Listing:
    """The contents of one stored split."""

    ids: Sequence[str]
    labels: np.ndarray | None = None
    classes: Sequence[str] = ()


class PointDataset(Dataset[Sample]):
    """A subclass lists a stored split (`train` or `test`) and reads its rows.

    Args:
        split: `train` or `test`; or `fit` and `val`, a fixed, stratified 80:20 division of `train`.
        preprocessing: Configs of the transforms that each cloud passes.
        up_axis: Of the stored clouds.
        limit: Keep this many samples, drawn at random once and for all.
    """

    def __init__(
        self,
        split: str = "train",
        preprocessing: TransformConfigs = (),
        up_axis: str = "z",
        limit: int | None = None,
    ) -> None:
        if split not in _SPLITS:
            raise PcsslError(f"There is no split {split!r}. {suggest(split, _SPLITS)}")
        self.up_axis = check_up_axis(up_axis)
        self.preprocessing = Preprocessing(preprocessing)
        listing = self.list_split("test" if split == "test" else "train")
        rows = np.arange(len(listing.ids))
        if split in ("fit", "val"):
            rows = rows[_held_out(listing) == (split == "val")]
        if limit is not None:
            rows = np.sort(derive_rng("limit").permutation(rows)[:limit])
        if not len(rows):
            raise PcsslError(
                f"The {split} split of {type(self).__name__} is empty. Give it samples."
            )
        self.split, self.rows = split, rows
        self.ids = [listing.ids[row] for row in rows.tolist()]
        self.labels = None if listing.labels is None else listing.labels[rows]
        self.classes = [str(name) for name in listing.classes]

    def list_split(self, split: str) -> Listing:
        raise NotImplementedError

    def read(self, row: int) -> PointCloud:
        """The stored cloud at `row` of the listing."""
        raise NotImplementedError

    @property
    def metainfo(self) -> dict[str, Any]:
        return {"classes": self.classes}

    def __str__(self) -> str:
        return f"{len(self)} clouds of the {self.split} split"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: int | tuple[int, int]) -> Sample:
        """An index gives the sample as it is evaluated; (index, seed) draws its points anew."""
        index, seed = key if isinstance(key, tuple) else (key, 0)
        cloud = self.read(int(self.rows[index]))
        cloud = replace(cloud, points=to_z_up(cloud.points, self.up_axis))
        label = None if self.labels is None else int(self.labels[index])
        return Sample(self.preprocessing(cloud, seed), self.ids[index], index, label)


def build_dataset(config: Mapping[str, Any], preprocessing: TransformConfigs) -> PointDataset:
    return DATASETS.build_as(PointDataset, config, "dataset", preprocessing=preprocessing)


def _held_out(listing: Listing) -> np.ndarray:
    labels = np.zeros(len(listing.ids)) if listing.labels is None else listing.labels
    held = np.zeros(len(labels), bool)
    rng = np.random.default_rng(0)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        held[members[: round(len(members) * _VALIDATION_SHARE)]] = True
    return held


def require_root(root: str | Path, layout: str) -> Path:
    path = Path(root).expanduser()
    if not path.is_dir():
        fault = "is not a folder" if path.exists() else "does not exist"
        raise PcsslError(
            f"The data root {path} {fault}. Pass --data PATH, naming a folder that holds {layout}."
        )
    return path
