"""What every dataset shares: splits, the up axis and preprocessing."""

import hashlib
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from torch.utils.data import Dataset

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError, require_choice
from pcssl.runtime import spill
from pcssl.runtime.cache import fingerprint
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointCloud

from .auto import ConfigRequest, resolve_epochs, resolve_object_preprocessing
from .transforms import Preprocessing, TransformConfigs
from .transforms.corruptions import Corruption
from .transforms.frames import check_up_axis, cloud_to_z_up
from .transforms.preprocessing import center_and_radius
from .transforms.strays import without_strays

_SPLITS = ("train", "test", "fit", "val")
VALIDATION_SHARE = 0.2


class Sample(NamedTuple):
    cloud: PointCloud
    id: str
    place: int
    label: int | None
    target: np.ndarray | None = None
    fields: Mapping[str, np.ndarray] = {}


@dataclass(frozen=True, eq=False)
class Listing:
    """The contents of one stored split. Each array has one row for each cloud.

    Args:
        labels: Class numbers, which index `classes`.
        held_out: True for the clouds of `val`, if the dataset chooses them itself.
        targets: Real numbers to predict, `[clouds]` or `[clouds, ...]`. Like labels, they are
            hidden from tasks that do not use labels.
        fields: Other numbers of each cloud, by name. Every task sees them, in `PointBatch.fields`.
    """

    ids: Sequence[str]
    labels: np.ndarray | None = None
    classes: Sequence[str] = ()
    held_out: np.ndarray | None = None
    targets: np.ndarray | None = None
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)


class PointDataset(Dataset[Sample]):
    """A subclass lists a stored split (`train` or `test`) and reads its rows.

    Args:
        split: `train` or `test`; or `fit` and `val`, a fixed, stratified 80:20 division of `train`.
        preprocessing: Configs of the transforms that each cloud passes.
        up_axis: Of the stored clouds.
    """

    # If points have part labels: for each class, the numbers of its parts.
    parts: Sequence[Sequence[int]] = ()
    # So many samples at a time pass a network outside training.
    pass_size = 64
    corruption: Corruption | None = None
    # What a message calls one sample.
    sample_name = "cloud"
    # Whether the held-out splits leave out what a checkpoint has learned.
    excludes_learned = False

    def __init__(
        self,
        split: str = "train",
        preprocessing: TransformConfigs = (),
        up_axis: str = "z",
    ) -> None:
        require_choice("split", split, _SPLITS)
        self.up_axis = check_up_axis(up_axis)
        self.preprocessing = Preprocessing(preprocessing)
        listing = self.list_split("test" if split == "test" else "train")
        rows = np.arange(len(listing.ids))
        if split in ("fit", "val"):
            rows = rows[_held_out(listing) == (split == "val")]
        if not len(rows):
            raise PcsslError(
                f"The {split} split of {type(self).__name__} is empty. Give it samples."
            )
        self.split, self.rows = split, rows
        self.ids = [listing.ids[row] for row in rows.tolist()]
        self.labels = None if listing.labels is None else listing.labels[rows]
        self.targets = None if listing.targets is None else np.asarray(listing.targets, float)[rows]
        self.fields = {name: np.asarray(values)[rows] for name, values in listing.fields.items()}
        self.classes = [str(name) for name in listing.classes]
        self._digests: dict[int, tuple[bytes, str]] = {}

    @classmethod
    def resolve_config(cls, request: ConfigRequest) -> None:
        """Fill in the settings that depend on the data or on a checkpoint, before a run starts.

        `train` and `test` both call this. A subclass makes its own changes, then calls `super()`.
        """
        if request.is_training:
            if request.config["auto"] is not None:
                cls.resolve_preprocessing(request)
            resolve_epochs(request)

    @classmethod
    def resolve_preprocessing(cls, request: ConfigRequest) -> None:
        """The step of `resolve_config` that reads the config's `auto`."""
        resolve_object_preprocessing(request)

    def list_split(self, split: str) -> Listing:
        raise NotImplementedError

    def read(self, row: int) -> PointCloud:
        """The stored cloud at `row` of the listing."""
        raise NotImplementedError

    def subset(self, indices: np.ndarray) -> Self:
        """Those samples, as a dataset that shares this one's storage."""
        part = copy(self)
        part.rows, part.ids = self.rows[indices], [self.ids[index] for index in indices.tolist()]
        part.labels = None if self.labels is None else self.labels[indices]
        part.targets = None if self.targets is None else self.targets[indices]
        part.fields = {name: values[indices] for name, values in self.fields.items()}
        return part

    def for_training(self) -> Self:
        """The samples of one epoch, in which a large one may repeat. Call it after `subset`."""
        return self

    def corrupted(self, corruption: Corruption) -> Self:
        """The same samples, damaged before their preprocessing."""
        twin = copy(self)
        twin.corruption = corruption
        return twin

    def require_parts(self) -> None:
        if not self.parts:
            raise PcsslError(
                f"{type(self).__name__} has no part labels. Set dataset.type to one that has, "
                "such as ShapeNetPart."
            )

    @property
    def has_labels(self) -> bool:
        return self.labels is not None or self.targets is not None

    def class_names(self) -> np.ndarray:
        """Each sample's class by name, since two splits need not number their classes alike."""
        return np.array([] if self.labels is None else np.array(self.classes)[self.labels])

    def fold_keys(self) -> list[Any]:
        """A key for each sample. Cross-validation keeps those with equal keys together."""
        return self.rows.tolist()

    def digests(self) -> list[bytes]:
        """For each sample, a digest of its stored points that ignores their order."""
        return [digest for digest, _ in self._read_all()]

    def checksums(self) -> list[str]:
        """For each sample, a checksum of all that is stored of it."""
        checksums = [of_cloud for _, of_cloud in self._read_all()]
        columns = [values for _, values in sorted(self.fields.items())]
        if self.targets is not None:
            columns.append(self.targets)
        for column in columns:
            checksums = [
                fingerprint(repr((previous, value)))[:16]
                for previous, value in zip(checksums, column.tolist(), strict=True)
            ]
        return checksums

    def _read_all(self) -> list[tuple[bytes, str]]:
        new = [row for row in self.rows.tolist() if row not in self._digests]
        for row in track(new, f"reading the {self.split} split", len(new)):
            cloud = self.read(row)
            self._digests[row] = points_digest(cloud.points), checksum(cloud)
        return [self._digests[row] for row in self.rows.tolist()]

    def radii(self) -> list[float]:
        """For each sample, the distance from its mean to its farthest point that is no stray."""
        clouds = map(without_strays, map(self.read, self.rows.tolist()))
        return [center_and_radius(cloud.points)[1] for cloud in clouds]

    def count_pretrained_on(self, checkpoint: Checkpoint) -> int:
        """How many of the samples the checkpoint was pre-trained on, as far as that is recorded."""
        return 0

    def require_channels(self, channels: Mapping[str, int]) -> None:
        """Refuse, if that can be known beforehand, clouds that lack a backbone's channels."""

    def require_voxel_size(self, size: float) -> None:
        """Refuse, if that can be known beforehand, a voxel size that does not suit the clouds."""

    def records(self) -> dict[str, str]:
        """Texts by file name, which a run keeps to show what data it had."""
        return {}

    def origin(self) -> dict[str, Any]:
        """What a checkpoint notes of the user's files that it was trained on."""
        return {}

    @property
    def metainfo(self) -> dict[str, Any]:
        return {"classes": self.classes}

    def __str__(self) -> str:
        return f"{len(self)} clouds of the {self.split} split"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: int | tuple[int, int]) -> Sample:
        """An index gives the sample as it is evaluated; (index, seed) draws its points anew."""
        index, seed = key if isinstance(key, tuple) else (key, None)
        cloud = cloud_to_z_up(self.read(int(self.rows[index])), self.up_axis)
        if self.corruption is not None:
            cloud = self.corruption(cloud, self.ids[index], self.preprocessing.count)
        return self.make_sample(index, self.preprocessing(cloud, seed))

    def make_sample(self, index: int, cloud: PointCloud) -> Sample:
        """A preprocessed cloud with the id, label, target and fields of sample `index`."""
        label = None if self.labels is None else int(self.labels[index])
        target = None if self.targets is None else self.targets[index]
        fields = {name: values[index] for name, values in self.fields.items()}
        return Sample(cloud, self.ids[index], index, label, target, fields)


def points_digest(points: np.ndarray) -> bytes:
    def mix(part: np.ndarray) -> np.ndarray:
        part = part + 0.0  # which makes -0 equal to 0
        return part[:, 0] + np.pi * part[:, 1] + np.e * part[:, 2]

    (mixed := spill.by_chunks(mix, points)).sort()
    return hashlib.sha256(mixed.data).digest()


def checksum(cloud: PointCloud) -> str:
    fields = (values for _, values in sorted(cloud.fields.items()) if values.dtype.kind in "biuf")
    boxes = () if cloud.boxes is None else (cloud.boxes.values.numpy(), cloud.boxes.labels.numpy())
    digest = hashlib.sha256()
    for values in (cloud.points, *fields, *boxes):
        for part in spill.chunks(len(values)):
            digest.update(np.ascontiguousarray(values[part], "<f8").data)
    return digest.hexdigest()[:16]


def held_out_groups(groups: Sequence[Any], name: str) -> np.ndarray:
    """A `Listing.held_out` that keeps each group together. `name` seeds the draw."""
    drawn = derive_rng(name).permutation(np.unique(groups))
    return np.isin(groups, drawn[: max(1, round(VALIDATION_SHARE * len(drawn)))])


def _held_out(listing: Listing) -> np.ndarray:
    if listing.held_out is not None:
        return listing.held_out
    labels = np.zeros(len(listing.ids)) if listing.labels is None else listing.labels
    held = np.zeros(len(labels), bool)
    rng = np.random.default_rng(0)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        held[members[: round(len(members) * VALIDATION_SHARE)]] = True
    return held
