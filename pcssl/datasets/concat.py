"""Several datasets as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pcssl.checkpoint import Checkpoint, DataInfo
from pcssl.errors import PcsslError
from pcssl.registry import DATASETS
from pcssl.runtime.collectives import on_main
from pcssl.runtime.progress import logger, track
from pcssl.settings import settings_of
from pcssl.structures import PointCloud

from .auto import ConfigRequest
from .base import Listing, PointDataset
from .building import build_dataset, dataset_class
from .folder.base import FolderBase, NoSamplesError, name_checkpoint
from .folder.learned import joined_sketches, sketches_like
from .leaks import match_copies, sketch_object
from .scenes import SceneDataset
from .transforms import TransformConfigs
from .transforms.frames import cloud_to_z_up

# Settings that a recipe or a checkpoint gives every dataset, and that only folders have.
_OF_FOLDERS = ("with_unlabelled", "learned_by", "test_share")

Member = tuple[PointDataset, int]  # a dataset, and the index of one of its samples


def joined_config(configs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One config for a list. Folders that differ only in their `root` are split as one folder."""
    kinds = [dataset_class(config) for config in configs]
    rest = [{key: value for key, value in config.items() if key != "root"} for config in configs]
    are_alike = kinds and issubclass(kinds[0], FolderBase) and rest.count(rest[0]) == len(rest)
    if are_alike and all("root" in config for config in configs):
        return rest[0] | {"root": [config["root"] for config in configs]}
    return {"type": ConcatDataset.__name__, "datasets": list(configs)}


@DATASETS.register_module()
class ConcatDataset(PointDataset):
    """Several datasets of objects, whose classes are matched by name.

    Each keeps its own split. A copy of a cloud that any of them holds out is not trained on, and a
    folder without labels is used only where none are needed. Any further setting goes to each of
    the datasets that has it.

    Args:
        datasets: Their configs.
        split: `train`, `test`, `fit` or `val`, of each of them.
        preprocessing: Configs of the transforms that each cloud passes.
    """

    def __init__(
        self,
        datasets: Sequence[Mapping[str, Any]],
        split: str = "train",
        preprocessing: TransformConfigs = (),
        **shared: Any,
    ) -> None:
        kinds = [dataset_class(config) for config in datasets]
        if not kinds or any(issubclass(kind, SceneDataset) for kind in kinds):
            raise PcsslError(
                "A list of datasets must hold datasets of objects, or else folders of scans that "
                "differ only in their root."
            )
        known = [settings_of(kind) for kind in kinds]
        if unknown := sorted(shared.keys() - set(_OF_FOLDERS).union(*known)):
            raise PcsslError(f"None of the listed datasets has the setting {unknown[0]!r}.")
        self.configs = [
            {**config, **{key: value for key, value in shared.items() if key in settings}}
            for config, settings in zip(datasets, known, strict=True)
        ]
        source = shared.get("learned_by")
        self.record = Checkpoint.load(source).data_info if source else DataInfo()
        self.excludes_learned = self.record.has_learned_labels and all(
            issubclass(kind, FolderBase) for kind in kinds
        )
        self.with_unlabelled = bool(shared.get("with_unlabelled"))
        self.split, self._preprocessing = split, preprocessing
        super().__init__(split, preprocessing)

    @classmethod
    def resolve_config(cls, request: ConfigRequest) -> None:
        if request.checkpoint is not None:
            name_checkpoint(request, request.checkpoint.data_info)
        request.holds_nothing_out = request.dataset.get("test_share") == 0
        super().resolve_config(request)

    def _members(self, split: str, is_required: bool) -> list[Member]:
        datasets, errors = [], []
        for config in self.configs:
            if self.with_unlabelled and issubclass(dataset_class(config), FolderBase):
                attempts = [config, config | {"labelled": False}]
            else:
                attempts = [config]
            for attempt in attempts:
                try:
                    datasets.append(build_dataset(attempt | {"split": split}, self._preprocessing))
                    break
                except NoSamplesError as error:
                    errors.append(error)
        if is_required and not datasets:
            raise errors[0]
        if not self.with_unlabelled and any(dataset.has_labels for dataset in datasets):
            datasets = [dataset for dataset in datasets if dataset.has_labels]
        return [(dataset, index) for dataset in datasets for index in range(len(dataset))]

    def list_split(self, split: str) -> Listing:
        members = self._members(self.split, is_required=True)
        later = {"train": ["test"], "fit": ["test", "val"]}.get(self.split, [])
        if held := [member for name in later for member in self._members(name, is_required=False)]:
            is_copy = on_main(lambda: _has_copy(members, _sketches(held)))
            if is_copy.any():
                logger.info(f"Left out, as copies of held-out clouds: {is_copy.sum()} clouds")
            members = [member for member, copy in zip(members, is_copy, strict=True) if not copy]
        self.members = members
        places = {dataset: place for place, dataset in enumerate(dict(members))}
        ids = [f"{places[dataset]}/{dataset.ids[index]}" for dataset, index in members]
        listing = Listing(ids, held_out=np.full(len(ids), self.split == "val"))
        if self.with_unlabelled or not any(dataset.has_labels for dataset in places):
            return listing
        if all(dataset.targets is not None for dataset in places):
            targets = [np.asarray(dataset.targets)[index] for dataset, index in members]
            return replace(listing, targets=np.array(targets))
        if any(dataset.labels is None for dataset in places):
            raise PcsslError("Some listed datasets have classes, and some numbers. Keep one kind.")
        names = {dataset: dataset.class_names() for dataset in places}
        classes, labels = np.unique([names[d][index] for d, index in members], return_inverse=True)
        return replace(listing, labels=labels, classes=classes.tolist())

    def read(self, row: int) -> PointCloud:
        dataset, index = self.members[row]
        return cloud_to_z_up(dataset.read(int(dataset.rows[index])), dataset.up_axis)

    def fold_keys(self) -> list[Any]:
        keys = {dataset: dataset.fold_keys() for dataset in dict(self.members)}
        places = {dataset: place for place, dataset in enumerate(keys)}
        members = (self.members[row] for row in self.rows.tolist())
        return [f"{places[dataset]}/{keys[dataset][index]}" for dataset, index in members]

    def require_channels(self, channels: Mapping[str, int]) -> None:
        for dataset in dict(self.members):
            dataset.require_channels(channels)

    def records(self) -> dict[str, str]:
        return {
            f"dataset{place}_{name}": text
            for place, dataset in enumerate(dict(self.members))
            for name, text in dataset.records().items()
        }

    def origin(self) -> dict[str, Any]:
        name = "learned_sketches" if self.has_labels else "pretrained_sketches"
        sketches = joined_sketches(getattr(self.record, name), _sketches(self.members))
        return self.record.as_origin() | {name: sketches}

    def count_pretrained_on(self, checkpoint: Checkpoint) -> int:
        members = [self.members[row] for row in self.rows.tolist()]
        stored = sketches_like(checkpoint.data_info.pretrained_sketches, _sketches(members[:1])[0])
        return int(_has_copy(members, stored).sum()) if len(stored) else 0


def _points(member: Member) -> np.ndarray:
    dataset, row = member[0], int(member[0].rows[member[1]])
    if isinstance(dataset, FolderBase):
        return dataset.part_at(row).sketched_points()
    return dataset.read(row).points


def _sketches(members: Sequence[Member]) -> list[np.ndarray]:
    return [
        dataset.part_at(int(dataset.rows[index])).sketch()
        if isinstance(dataset, FolderBase)
        else sketch_object(_points((dataset, index)))
        for dataset, index in track(members, "sketching clouds", len(members))
    ]


def _has_copy(members: Sequence[Member], sketches: Any) -> np.ndarray:
    return match_copies(_sketches(members), lambda place: _points(members[place]), sketches) >= 0
