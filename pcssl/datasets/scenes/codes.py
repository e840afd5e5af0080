"""The numbers by which a user's scans name classes and objects."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pcssl.errors import PcsslError
from pcssl.io.array_folders import COORDINATES
from pcssl.runtime.spill import by_chunks

# By class name, its code, or several that are merged into the first.
Classes = Mapping[str, int | Sequence[int]]

# From LAS 1.4 R15. It reserves 8 and 12, which have these meanings in point formats 0 to 5.
ASPRS_NAMES = {
    0: "never_classified",
    1: "unclassified",
    2: "ground",
    3: "low_vegetation",
    4: "medium_vegetation",
    5: "high_vegetation",
    6: "building",
    7: "low_noise",
    8: "model_key_point",
    9: "water",
    10: "rail",
    11: "road_surface",
    12: "overlap",
    13: "wire_guard",
    14: "wire_conductor",
    15: "transmission_tower",
    16: "wire_connector",
    17: "bridge_deck",
    18: "high_noise",
    19: "overhead_structure",
    20: "ignored_ground",
    21: "snow",
    22: "temporal_exclusion",
}
NOISE_CODES = (7, 18)
# The classes of scans that have only ids, and the field into which `predict` writes them.
OBJECT_NAMES, OBJECT_FIELD = {0: "background", 1: "object"}, "object"
# In any spelling. The first that holds an id is taken.
INSTANCE_FIELDS = ("treeID", "instance", "instance_id", "object_id")
# What programs write for no id, where they can write neither NaN nor a negative number.
_NO_ID = (2**31 - 1, 2**32 - 1)


def is_classification(field: str | None) -> bool:
    """Whether a field of that name holds ASPRS's codes."""
    return "classification" in (field or "").lower()


def code_groups(classes: Classes | None) -> dict[str, tuple[int, ...]]:
    """The setting `dataset.classes`, checked, with a tuple of codes for each name."""
    groups, owners = {}, dict[int, str]()
    for name, codes in (classes or {}).items():
        groups[name] = tuple(codes) if isinstance(codes, Sequence) else (codes,)
        are_codes = all(isinstance(code, int) and 0 <= code < 2**31 for code in groups[name])
        if not (isinstance(name, str) and not name.isdecimal() and groups[name] and are_codes):
            raise PcsslError(
                f"dataset.classes has {name!r}: {codes!r}. Give each name a code or a list of "
                "codes, as in dataset.classes.vegetation=[5,3,4]."
            )
        for code in groups[name]:
            if owners.setdefault(code, name) != name:
                raise PcsslError(
                    f"dataset.classes gives the code {code} to both {owners[code]!r} and {name!r}. "
                    "Remove it from one."
                )
    return groups


def class_names(codes: Iterable[int], *sources: Mapping[int, str]) -> list[str]:
    """For each code, the first name that `sources` give to it and to no other, or its digits."""
    names: dict[int, str] = {}
    for source in sources:
        names = {code: name for code, name in source.items() if name not in names.values()} | names
    return [names.get(code, str(code)) for code in codes]


def has_codes(values: np.ndarray, codes: Sequence[int]) -> np.ndarray:
    return by_chunks(lambda part: np.isin(part, codes), values)


def merged(codes: np.ndarray, groups: Iterable[Sequence[int]]) -> np.ndarray:
    """With each code of a group replaced by the group's first."""
    for first, *others in groups:
        codes = np.where(np.isin(codes, others), first, codes) if others else codes
    return codes


def has_id(ids: np.ndarray, path: Path) -> np.ndarray:
    """0 means no object, unless -1 does, as in pcssl's own output and in Pointcept's arrays."""
    lowest = 0 if path.name == COORDINATES or (ids == -1).any() else 1
    return (ids >= lowest) & (ids < 2**63) & ~np.isin(ids, _NO_ID)


def instance_numbers(ids: np.ndarray, labels: np.ndarray, path: Path) -> np.ndarray:
    """Number the objects from 0, with -1 for none. An object has one id and one class."""
    rows, numbers = has_id(ids, path) & (labels >= 0), np.full(len(ids), -1, np.int32)
    places = np.unique(ids[rows], return_inverse=True)[1].astype(np.int64)
    numbers[rows] = np.unique(places << 31 | labels[rows], return_inverse=True)[1]
    return numbers
