"""A folder of files as a dataset."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError, require_share, some
from pcssl.io.label_csv import SKIPPED_COLUMNS, SPLIT
from pcssl.io.tables import as_csv
from pcssl.registry import DATASETS
from pcssl.runtime.collectives import on_main
from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud

from ..base import VALIDATION_SHARE, Listing, PointDataset
from ..layout import report_unreadable
from ..objects import ObjectReader
from ..reuse import reused
from ..transforms import Preprocessing, TransformConfigs
from .catalog import read_catalog
from .splitting import LEFT_OUT, assign_sides, hold_out
from .survey import Survey


@DATASETS.register_module()
class FolderDataset(PointDataset):
    """Your own files, one object in each: any tree, class subfolders, or a CSV of labels.

    Args:
        root: A folder, or a CSV of file and label at the top of one.
        labelled: Labels are needed, and plain subfolders are classes. If false, only a CSV or
            the subfolders of `train` and `test` give labels.
        with_unlabelled: Take the files without a label too, and give no labels.
        test_share, split_seed: Of the stratified draw that is held out if no split is given. A
            share of None holds out every cloud.
        learned_by: A checkpoint. The clouds whose labels it has learned are never held out.
        skip_bad: Go on without the files that cannot be read.
    """

    def __init__(
        self,
        root: str | Path,
        split: str = "train",
        preprocessing: TransformConfigs = (),
        up_axis: str | None = None,
        columns: str | Sequence[str] | None = None,
        labelled: bool = True,
        with_unlabelled: bool = False,
        test_share: float | None = 0.2,
        split_seed: int = 0,
        learned_by: str | Path | None = None,
        skip_bad: bool = False,
    ) -> None:
        require_share(test_share=test_share or 0)
        reader = ObjectReader.before(Preprocessing(preprocessing), up_axis, columns)
        self.survey = survey = reused(
            (str(root), labelled, reader, skip_bad),
            lambda: on_main(lambda: _checked_survey(root, labelled, reader, skip_bad)),
        )
        learned = Checkpoint.load(learned_by).origin.get("learned") if learned_by else None
        self.learned = known = None if learned is None else learned.numpy()
        self.sides = reused(
            (str(root), labelled, reader, test_share, split_seed, learned_by),
            lambda: _announced(survey, assign_sides(survey, test_share, split_seed, known)),
        )
        self.split, self.split_seed = split, split_seed
        self.uses_labels = not with_unlabelled and any(entry.label for entry in survey.entries)
        super().__init__(split, preprocessing)

    def list_split(self, split: str) -> Listing:
        entries, sides = self.survey.entries, self.sides
        used = {
            side for e, side in zip(entries, sides, strict=True) if e.label or not self.uses_labels
        }
        if split == "test":
            wanted = {"test" if "test" in used else "val"}
        else:
            wanted = {"train"} if self.split == "train" else {"train", "val"}
        self.files = files = [
            index
            for index, entry in enumerate(entries)
            if sides[index] in wanted and (entry.label or not self.uses_labels)
        ]
        if not files:
            raise PcsslError(self._why_empty(split))
        ids = [entries[index].file for index in files]
        held = None
        if "val" in used:
            held = np.array([sides[index] == "val" for index in files])
        elif self.split in ("fit", "val"):
            clouds = [own for own in self.survey.members() if sides[own[0]] == "train"]
            drawn = hold_out(self.survey, clouds, VALIDATION_SHARE, f"val {self.split_seed}")
            held = np.isin(files, [index for members in drawn for index in members])
        if not self.uses_labels:
            return Listing(ids, held_out=held)
        classes, labels = np.unique([entries[index].label for index in files], return_inverse=True)
        return Listing(ids, labels, classes.tolist(), held)

    def _why_empty(self, split: str) -> str:
        root = self.survey.catalog.root
        if split == "train":
            return f"{root} leaves nothing to train on. Put files, by class, into a train folder."
        return (
            f"{root} leaves no labelled cloud to score on: no class has two different ones, or "
            "the model has learned them all. Label more, or train without scores by --cfg-options "
            "dataset.test_share=0."
        )

    def read(self, row: int) -> PointCloud:
        return self.survey.cloud(self.files[row])

    def _indices(self) -> list[int]:
        return [self.files[row] for row in self.rows.tolist()]

    def radii(self) -> list[float]:
        return [self.survey.facts[index].radius for index in self._indices()]

    def digests(self) -> list[bytes]:
        facts, groups = self.survey.facts, self.survey.groups
        return [bytes.fromhex(facts[groups[index]].digest) for index in self._indices()]

    def require_channels(self, channels: Mapping[str, int]) -> None:
        for name, width in self.preprocessing.required(channels).items():
            lacking = [
                entry.file
                for entry, facts in zip(self.survey.entries, self.survey.facts, strict=True)
                if facts.channels.get(name) != width and (entry.label or not self.uses_labels)
            ]
            if lacking:
                raise PcsslError(
                    f"The backbone reads {width} columns of {name!r}, which {len(lacking)} files "
                    f"lack: {some(lacking)}. Remove them, change model.backbone.channels, or "
                    "add it in the preprocessing, as EstimateNormals does."
                )

    def records(self) -> dict[str, str]:
        survey = self.survey
        rows = [
            (entry.file, entry.label, side)
            for entry, side in zip(survey.entries, self.sides, strict=True)
        ]
        records = {SPLIT: as_csv([("file", "label", "split"), *rows])}
        if survey.bad:
            records["skipped.csv"] = as_csv([SKIPPED_COLUMNS, *survey.bad.items()])
        return records

    def origin(self) -> dict[str, Any]:
        reader = self.survey.reader
        origin: dict[str, Any] = {"up_axis": reader.up_axis, "columns": reader.columns}
        if self.uses_labels:
            own = [self.survey.facts[index].profile for index in self.files]
            earlier = [] if self.learned is None else self.learned
            origin["learned"] = torch.from_numpy(np.unique([*own, *earlier], axis=0))
        return origin

    def __str__(self) -> str:
        return super().__str__() if set(self.sides) != {"train"} else f"{len(self)} clouds"


def _checked_survey(
    root: str | Path, labelled: bool, reader: ObjectReader, skip_bad: bool
) -> Survey:
    catalog = read_catalog(root, labelled)
    if labelled and not any(entry.label for entry in catalog.entries):
        sheets = [name for name in catalog.found.sheets if "/" not in name]
        raise PcsslError(
            f"{root} has no labels. Put each class's files into a subfolder, or pass --data "
            f"{catalog.root / sheets[0] if sheets else 'a CSV with the columns file and label'}."
        )
    if catalog.found.others:
        logger.info(f"Passed over, as no clouds: {catalog.found.describe_others()}")
    if labelled and (others := [entry.file for entry in catalog.entries if not entry.label]):
        logger.info(f"Not used, as they have no label: {some(others)}")
        catalog = catalog.only_labelled()
    survey = Survey.of(catalog, reader)
    report_unreadable(catalog.root, survey.bad, len(catalog.entries), skip_bad)
    return survey


def _announced(survey: Survey, sides: list[str]) -> list[str]:
    files = [entry.file for entry in survey.entries]
    for members in survey.members():
        if len(survey.labels_of(members)) > 1:
            logger.warning(
                f"Warning: {some([files[index] for index in members])} hold the same cloud under "
                "different labels."
            )
    if copies := [name for name, side in zip(files, sides, strict=True) if side == LEFT_OUT]:
        logger.info(f"Left out, as copies of held-out clouds: {some(copies)}")
    labels = {side: Counter[str]() for side in ("train", "val", "test", LEFT_OUT)}
    for entry, side in zip(survey.entries, sides, strict=True):
        labels[side].update(filter(None, [entry.label]))
    unused = [
        entry.file
        for entry, side in zip(survey.entries, sides, strict=True)
        if side in ("val", "test") and not entry.label
    ]
    if unused:
        logger.info(f"Not used, as they are in val or test, but have no label: {some(unused)}")
    if scored := labels["test"] or labels["val"]:
        counts = ", ".join(f"{own.total()} {side}" for side, own in labels.items() if side and own)
        logger.info(f"Labelled files: {counts}, of {some(sorted(labels['train'] | scored), 12)}")
        if unscored := sorted(labels["train"].keys() - scored.keys()):
            logger.warning(f"Warning: no held-out file checks the classes {some(unscored)}.")
    return sides
