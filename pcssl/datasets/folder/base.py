"""What the datasets of a folder share, whatever their files and labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from pcssl.checkpoint import Checkpoint, DataInfo
from pcssl.checkpoint.data_info import log_inherited
from pcssl.errors import PcsslError, require_channels, require_share, some
from pcssl.io.label_csv import SKIPPED_COLUMNS, SPLIT
from pcssl.io.tables import as_csv
from pcssl.runtime.collectives import on_main
from pcssl.runtime.progress import logger

from ..auto import ConfigRequest
from ..base import VALIDATION_SHARE, PointDataset
from ..layout import report_unreadable
from ..reuse import reused
from .catalog import Catalog, Roots, as_list, read_catalog
from .index import FolderIndex
from .labels import LabelReader
from .learned import count_pretrained_on, find_learned, with_parts
from .parsing import Parser
from .parts import Part
from .splitting import LEFT_OUT, Splits, assign_splits, hold_out, without_shared_points


class NoSamplesError(PcsslError):
    """A folder has no labels, or a split of it no files. In a list of datasets, that is allowed."""


@dataclass(frozen=True)
class FolderSettings:
    """The settings that every folder has. `FolderDataset` describes them."""

    root: Roots
    labelled: bool
    test_share: float | None
    split_seed: int
    learned_by: str | Path | None
    skip_bad: bool

    def __post_init__(self) -> None:
        require_share(test_share=self.test_share or 0)

    def __str__(self) -> str:
        return ", ".join(map(str, as_list(self.root)))


@dataclass(frozen=True, eq=False)
class SplitFolder:
    """A folder's index and splits, and what the checkpoint of `learned_by` had seen before."""

    index: FolderIndex
    splits: Splits
    record: DataInfo


def open_folder(
    settings: FolderSettings,
    parser: Parser,
    label_reader: LabelReader | Callable[[Catalog], LabelReader],
) -> SplitFolder:
    """Rank 0 reads and splits the folder, once in a run.

    Args:
        label_reader: Or a function that chooses one by the catalog.
    """

    def split() -> SplitFolder:
        key = (settings.root, settings.labelled, settings.skip_bad, parser, label_reader)
        index = reused(key, lambda: _checked_index(settings, parser, label_reader))
        source = settings.learned_by
        record = Checkpoint.load(source).data_info if source else DataInfo()
        learned = find_learned(index, record)
        splits = assign_splits(index, settings.test_share, settings.split_seed, learned)
        _log_splits(index, splits)
        return SplitFolder(index, splits, record)

    return reused((settings, parser, label_reader), lambda: on_main(split))


def _checked_index(
    settings: FolderSettings,
    parser: Parser,
    label_reader: LabelReader | Callable[[Catalog], LabelReader],
) -> FolderIndex:
    if isinstance(label_reader, LabelReader):
        by_subfolder = settings.labelled and label_reader.subfolders_are_classes
        catalog, reader = read_catalog(settings.root, by_subfolder), label_reader
    else:
        reader = label_reader(catalog := read_catalog(settings.root, False))
    if catalog.contents.others:
        logger.info(f"Passed over, as no clouds: {catalog.contents.describe_others()}")
    if catalog.predicted_sheets:
        logger.info(f"Passed over, as pcssl's own predictions: {some(catalog.predicted_sheets)}")
    # Among several folders, one without labels was passed on purpose, to serve `with_unlabelled`.
    drops_unlabelled = settings.labelled and len(as_list(settings.root)) == 1
    listed = reader.labelled_only(catalog) if drops_unlabelled else catalog
    index = FolderIndex.of(listed, parser, reader)
    can_go_on = settings.skip_bad and (index.has_labels or not settings.labelled)
    report_unreadable(catalog.root, index.bad, len(index.files) + len(index.bad), can_go_on)
    if settings.labelled and not index.has_labels:
        raise NoSamplesError(reader.why_unlabelled(catalog, parser))
    return index


def _log_splits(index: FolderIndex, splits: Splits) -> None:
    def titles(names: tuple[str, ...], is_wanted: Callable[[Part], Any]) -> str:
        return some([part.file.name for name in names for part in splits[name] if is_wanted(part)])

    for files in index.copies() if index.has_labels else ():
        if index.is_disputed(files):
            logger.warning(
                f"Warning: {some([file.name for file in files])} hold the same cloud under "
                "different labels."
            )
    if names := titles((LEFT_OUT,), lambda part: True):
        logger.info(
            f"Left out, as they share their points or their group with another file: {names}"
        )
    if names := titles(("val", "test"), lambda part: part.without):
        logger.info(f"Scored without the points that they share with training scans: {names}")
    if names := titles(("val", "test"), lambda part: not part.file.is_labelled):
        logger.info(f"Not used, as they are in val or test, but have no label: {names}")
    labels = {
        name: [part.file.label for part in splits[name] if part.file.is_labelled]
        for name in ("train", "val", "test")
    }
    if scored := labels["test"] or labels["val"]:
        counts = ", ".join(f"{len(listed)} {name}" for name, listed in labels.items() if listed)
        if unlabelled := sum(not part.file.is_labelled for part in splits["train"]):
            logger.info(f"Files without a label, which only pre-training uses: {unlabelled}")
        if not index.label_reader.subfolders_are_classes:
            logger.info(f"Labelled files: {counts}")
            return
        logger.info(f"Labelled files: {counts}, of {some(sorted({*labels['train'], *scored}), 12)}")
        if unscored := sorted(set(labels["train"]) - set(scored)):
            logger.warning(f"Warning: no held-out file checks the classes {some(unscored)}.")


class FolderBase(PointDataset):
    """A subclass sets these four attributes, and makes samples of `parts_listed`."""

    settings: FolderSettings
    folder: SplitFolder
    uses_labels: bool
    parts_listed: list[Part]

    # The settings that default to those by which a checkpoint's training files were read.
    reading_settings: ClassVar[tuple[str, ...]] = ("up_axis", "columns")

    @classmethod
    def resolve_config(cls, request: ConfigRequest) -> None:
        settings, checkpoint = request.dataset, request.checkpoint
        if checkpoint is not None:
            if request.config["auto"] is not None:
                reading = {key: settings.get(key) for key in cls.reading_settings}
                inherited = checkpoint.data_info.defaults_for(reading)
                log_inherited(inherited, request.source)
                settings |= inherited
            name_checkpoint(request, checkpoint.data_info)
        request.holds_nothing_out = settings.get("test_share") == 0 and bool(request.config["auto"])
        super().resolve_config(request)

    def parts_of(self, split: str) -> list[Part]:
        """`test` is the given `val` if there is no other. `val` is drawn if none is given."""
        train, val, test = (
            [
                part
                for part in self.folder.splits[name]
                if part.file.is_labelled or not self.uses_labels
            ]
            for name in ("train", "val", "test")
        )
        index = self.folder.index
        if split == "test":
            is_scored = any(part.file.is_labelled or not index.has_labels for part in test)
            return test if is_scored else val
        if split == "train":
            return train
        if not any(part.file.is_labelled or not index.has_labels for part in val):
            key = ("val", self.settings, index.parser, index.label_reader, self.uses_labels)
            train, val = reused(key, lambda: self._draw_val(train))
        return val if split == "val" else train

    def _draw_val(self, train: list[Part]) -> tuple[list[Part], list[Part]]:
        index, seed = self.folder.index, f"val {self.settings.split_seed}"
        labelled = [part for part in train if part.file.is_labelled]
        drawn = hold_out(index, labelled, VALIDATION_SHARE, seed)
        val = without_shared_points(index, drawn["test"], drawn["train"])[0]
        clusters = index.clusters()
        held = {clusters[part.file.number] for part in val}
        unlabelled = [
            part
            for part in train
            if not (part.file.is_labelled or clusters[part.file.number] in held)
        ]
        return drawn["train"] + unlabelled, val

    def require_parts_in(self, split: str, parts: list[Part]) -> None:
        if parts:
            return
        if split in ("train", "fit"):
            raise NoSamplesError(
                f"{self.settings} leaves nothing to train on. Put labelled files into a train "
                "folder, and see that they are not copies of held-out ones, or in their groups."
            )
        raise NoSamplesError(
            f"{self.settings} leaves no labelled {self.sample_name} to score on: it has too few "
            "that differ in their points and their group, or the model has learned them all. "
            "Label more, or train without scores by --cfg-options dataset.test_share=0."
        )

    def part_at(self, row: int) -> Part:
        return self.parts_listed[row]

    def fold_keys(self) -> list[Any]:
        clusters = self.folder.index.clusters()
        return [clusters[self.part_at(row).file.number] for row in self.rows.tolist()]

    def used_parts(self) -> list[Part]:
        return list(dict.fromkeys(map(self.part_at, self.rows.tolist())))

    def require_channels(self, channels: Mapping[str, int]) -> None:
        """Also of the other splits, so that a run does not fail only when it is scored."""
        splits = (parts for name, parts in self.folder.splits.items() if name != LEFT_OUT)
        used = {part.file.number for parts in splits for part in parts}
        files = [
            file
            for file in self.folder.index.files
            if file.number in used and (file.is_labelled or not self.uses_labels)
        ]
        for name, width in self.preprocessing.required(channels).items():
            if lacking := [f.name for f in files if f.info.channels.get(name) != width]:
                source = f"Each of {some(lacking)}" if lacking[1:] else lacking[0]
                require_channels({name: width}, {}, source)

    def count_pretrained_on(self, checkpoint: Checkpoint) -> int:
        return count_pretrained_on(self.used_parts(), checkpoint.data_info)

    @property
    def excludes_learned(self) -> bool:  # type: ignore[override]
        return self.folder.record.has_learned_labels

    def records(self) -> dict[str, str]:
        index = self.folder.index
        rows = [
            (part.title, "" if index.parser.reads_scans else part.file.label, name, part.file.group)
            for name, parts in self.folder.splits.items()
            for part in parts
        ]
        width = 4 if any(file.group for file in index.files) else 3
        rows.sort(key=lambda row: row[0])
        table = [row[:width] for row in [("file", "label", "split", "group"), *rows]]
        records = {SPLIT: as_csv(table)}
        if index.bad:
            records["skipped.csv"] = as_csv([SKIPPED_COLUMNS, *index.bad.items()])
        return records

    def data_info(self) -> DataInfo:
        """What a checkpoint records of how the files were read."""
        reader = self.folder.index.parser.reader
        return replace(
            self.folder.record, codes=None, up_axis=reader.up_axis, columns=reader.columns
        )

    def origin(self) -> dict[str, Any]:
        record = self.data_info()
        # With a fraction of the labels, the rest of the training split must not be scored either.
        parts = self.parts_listed if self.uses_labels else self.used_parts()
        return with_parts(record, parts, self.uses_labels).as_origin() | super().origin()


def name_checkpoint(request: ConfigRequest, record: DataInfo) -> None:
    """Set `learned_by`: the folder may have grown, and a new draw could hold out learned files."""
    settings, source = request.dataset, request.source
    other = settings.get("learned_by")
    if not record.has_learned_labels:
        if record.pretrained_sketches is not None and request.is_training and other is None:
            settings["learned_by"] = source  # so that the new checkpoint keeps that record
        return
    is_other = other is not None and Path(other).expanduser().resolve() != Path(source).resolve()
    if request.is_training and is_other:
        raise PcsslError(
            f"dataset.learned_by is {str(other)!r}, but what {source} has learned must not be held "
            "out either, and only one checkpoint can be named. Remove that setting."
        )
    if request.is_training or request.fits_probe:
        settings["learned_by"] = source
    elif settings.get("split") == "test":
        settings |= {"learned_by": source, "test_share": None}
