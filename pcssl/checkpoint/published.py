"""Recognising other projects' checkpoints. Each project registers importers for its own."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from .format import Checkpoint
from .importing import PublishedState, importer_for


class Importer(Protocol):
    """Recognises one kind of published checkpoint, and converts it."""

    description: str

    def recognises(self, state: PublishedState) -> bool: ...

    def convert(self, state: PublishedState) -> Checkpoint: ...


def import_published(path: Path, head: Path | None = None) -> tuple[Checkpoint, str]:
    """The file in pcssl's format, with any `head` from another, and what it was."""
    state = PublishedState.read(path, head)
    importer: Importer = importer_for(state)
    return importer.convert(state), importer.description


def part_of(
    state: Mapping[str, Tensor], prefix: str, without: tuple[str, ...] = ()
) -> dict[str, Tensor]:
    """The tensors under `prefix`, with it removed. `without` lists sub-prefixes to drop."""
    part = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    return {key: value for key, value in part.items() if not key.startswith(without)}


def rename(
    state: Mapping[str, Tensor], rules: Mapping[str, str], as_linear: bool = True
) -> dict[str, Tensor]:
    """Apply to each name the first rule whose pattern starts it.

    A tensor that no rule fits is kept, for strict loading to refuse.

    Args:
        as_linear: The convolutions among those renamed are 1×1, and become linear layers.
    """
    renamed = {}
    for key, tensor in state.items():
        pattern = next((rule for rule in rules if re.match(rule, key)), None)
        name = key if pattern is None else re.sub(pattern, rules[pattern], key, count=1)
        is_convolution = pattern is not None and key.endswith(".weight") and tensor.ndim > 2
        renamed[name] = tensor.flatten(1) if as_linear and is_convolution else tensor
    return renamed


def imported_encoder(model: dict[str, Any], weights: dict[str, Tensor]) -> Checkpoint:
    """A model in the papers' usual frame: 1,024 points in the unit ball, with y up."""
    preprocessing: list[dict[str, Any]] = [
        {"type": "NormalizeToUnitBall"},
        {"type": "SamplePoints", "count": 1024},
    ]
    return Checkpoint(model, weights, preprocessing, up_axis="y")
