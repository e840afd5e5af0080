"""Everything that is known of a folder once its files have been read."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.runtime.cache import cached_arrays, fingerprint
from pcssl.structures import PointCloud

from ..leaks import Overlap, find_overlaps
from .catalog import Catalog
from .copies import connect, find_originals
from .labels import LabelReader
from .parsing import FileInfo, Parser, parse_files

# Two scans are copies if each has this share of its points on the other's surface.
_COPY_SHARE = 0.99


@dataclass(frozen=True, eq=False)
class IndexedFile:
    number: int  # its place in `FolderIndex.files`
    name: str  # relative to the folder
    path: Path
    split: str  # as the user gave it, or empty
    group: str
    label: Any  # as the label reader gives it, or None
    info: FileInfo
    parser: Parser

    @property
    def is_labelled(self) -> bool:
        return self.label is not None

    def cloud(self) -> PointCloud:
        return self.parser.cloud(self.path, self.info)

    def sketched_points(self) -> np.ndarray:
        return self.parser.sketched_points(self.path, self.info)


@dataclass(frozen=True, eq=False)
class FolderIndex:
    catalog: Catalog
    parser: Parser
    label_reader: LabelReader
    files: list[IndexedFile]  # the readable ones, by name
    bad: dict[str, str]  # file to problem

    @classmethod
    def of(cls, catalog: Catalog, parser: Parser, label_reader: LabelReader) -> "FolderIndex":
        names = [entry.file for entry in catalog.entries]
        parsed = dict(zip(names, parse_files([*map(catalog.path, names)], parser), strict=True))
        bad = {name: result for name, result in parsed.items() if isinstance(result, str)}
        infos = {name: result for name, result in parsed.items() if not isinstance(result, str)}
        labels = label_reader.read(catalog, infos, parser, bad)
        files: list[IndexedFile] = []
        for entry in catalog.entries:
            if (name := entry.file) not in bad:
                details = entry.split, entry.group, labels.get(name), infos[name], parser
                files.append(IndexedFile(len(files), name, catalog.path(name), *details))
        return cls(catalog, parser, label_reader, files, bad)

    @property
    def has_labels(self) -> bool:
        return any(file.is_labelled for file in self.files)

    @cached_property
    def overlaps(self) -> list[Overlap]:
        """The pairs of scans that share surface points."""
        if not self.parser.reads_scans:
            return []
        sketches = [file.info.sketch for file in self.files]
        rows = self._cached("overlaps", lambda: find_overlaps(sketches, self.sketched_points))
        return [Overlap(int(a), int(b), x, y, bool(moved)) for a, b, x, y, moved in rows.tolist()]

    @cached_property
    def originals(self) -> list[int]:
        """For each file, the lowest number among its copies and itself."""
        if not self.parser.reads_scans:
            infos = [file.info for file in self.files]
            rows = self._cached("copies", lambda: find_originals(infos, self.sketched_points))
            return rows.astype(int).tolist()
        whole = [o for o in self.overlaps if min(o.first_share, o.second_share) >= _COPY_SHARE]
        return connect(len(self.files), [(overlap.first, overlap.second) for overlap in whole])

    def _cached(self, name: str, search: Callable[[], Any]) -> np.ndarray:
        """The result of a search over all files, which the cache keeps until one changes."""
        if not self.files:
            return np.zeros(0)
        key = fingerprint(name, *(file.info.key for file in self.files))
        return cached_arrays(key, lambda: {name: np.array(search(), float)})[name]

    def sketched_points(self, number: int) -> np.ndarray:
        return self.files[number].sketched_points()

    def copies(self) -> list[list[IndexedFile]]:
        """The files of each cloud that is stored more than once."""
        by_original = defaultdict(list)
        for file, original in zip(self.files, self.originals, strict=True):
            by_original[original].append(file)
        return [files for files in by_original.values() if len(files) > 1]

    def is_disputed(self, copies: Iterable[IndexedFile]) -> bool:
        """Whether those copies of one cloud have labels that contradict each other."""
        if not self.label_reader.can_be_disputed:
            return False
        return len({file.label for file in copies if file.is_labelled}) > 1

    def clusters(self, min_overlap: float = 0.0) -> list[int]:
        """For each file a number that it shares with its copies, its group, and theirs in turn.

        Args:
            min_overlap: Also join two labelled scans if either shares this much of its points.
                With 0, none are joined.
        """
        firsts: dict[str, int] = {}
        pairs = list(enumerate(self.originals))
        pairs += [(f.number, firsts.setdefault(f.group, f.number)) for f in self.files if f.group]
        for first, second, *shares, _ in self.overlaps if min_overlap else ():
            are_labelled = self.files[first].is_labelled and self.files[second].is_labelled
            if are_labelled and max(shares) >= min_overlap:
                pairs.append((first, second))
        return connect(len(self.files), pairs)
