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


def rename(state: Mapping[str, Tensor], rules: Mapping[str, str]) -> dict[str, Tensor]:
    """Apply to each name the first rule whose pattern starts it; 1×1 convolutions become linear.

    A name that no rule fits is kept, for strict loading to refuse.
    """
    renamed = {}
    for key, tensor in state.items():
        pattern = next((rule for rule in rules if re.match(rule, key)), None)
        name = key if pattern is None else re.sub(pattern, rules[pattern], key, count=1)
        renamed[name] = tensor.flatten(1) if key.endswith(".weight") and tensor.ndim > 2 else tensor
    return renamed


def imported_encoder(model: dict[str, Any], weights: dict[str, Tensor]) -> Checkpoint:
    """A model in the papers' usual frame: 1,024 points in the unit ball, with y up."""
    preprocessing: list[dict[str, Any]] = [
        {"type": "NormalizeToUnitBall"},
        {"type": "SamplePoints", "count": 1024},
    ]
    return Checkpoint(model, weights, preprocessing, up_axis="y")
