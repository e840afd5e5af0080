"""Everything that is known of a folder once its files have been read."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from pcssl.structures import PointCloud

from ..objects import ObjectReader
from .catalog import Catalog, Entry
from .copies import group_copies
from .parsing import Facts, load_cloud, parse_files


@dataclass(frozen=True, eq=False)
class Survey:
    """`entries`, `facts` and `groups` concern the readable files."""

    catalog: Catalog
    reader: ObjectReader
    entries: list[Entry]
    facts: list[Facts]
    groups: np.ndarray  # copies of one cloud share a number: the index of the first
    bad: dict[str, str]  # file to problem

    @classmethod
    def of(cls, catalog: Catalog, reader: ObjectReader) -> "Survey":
        parsed = parse_files([catalog.path(entry) for entry in catalog.entries], reader)
        entries, facts, bad = [], [], {}
        for entry, result in zip(catalog.entries, parsed, strict=True):
            if isinstance(result, str):
                bad[entry.file] = result
            else:
                entries.append(entry)
                facts.append(result)
        groups = group_copies([each.profile for each in facts])
        return cls(catalog, reader, entries, facts, groups, bad)

    def cloud(self, index: int) -> PointCloud:
        return load_cloud(self.catalog.path(self.entries[index]), self.facts[index], self.reader)

    def members(self) -> list[list[int]]:
        """The indices of each distinct cloud's files."""
        members = defaultdict(list)
        for index, group in enumerate(self.groups.tolist()):
            members[group].append(index)
        return list(members.values())

    def labels_of(self, members: list[int]) -> set[str]:
        return {self.entries[index].label for index in members} - {""}
