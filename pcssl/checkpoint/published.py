"""Recognising other projects' checkpoints. Each project registers importers for its own."""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from pcssl import PROJECTS_DIR
from pcssl.errors import PcsslError, first_line
from pcssl.registry import IMPORTERS, shipped_projects
from pcssl.runtime.progress import logger

from .format import Checkpoint
from .tensor_files import read_tensors

_CONTAINERS = ("base_model", "model", "model_state_dict")


class Importer(Protocol):
    """Recognises one kind of published checkpoint, and converts it."""

    description: str

    def recognises(self, state: Mapping[str, Tensor]) -> bool: ...

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint: ...


def import_published(path: Path) -> tuple[Checkpoint, str]:
    """The file in pcssl's format, and a description of what it was."""
    contents = read_tensors(path)
    for project in shipped_projects():
        if (PROJECTS_DIR / project / "published.py").is_file():
            try:
                import_module(f"pcssl.projects.{project}.published")
            except Exception as error:  # a broken project must not hide the others' importers
                logger.warning(
                    f"Warning: {project}'s importers are unavailable: {first_line(error)}."
                )
    importers: list[Importer] = [cls() for cls in IMPORTERS.module_dict.values()]
    if isinstance(contents, Mapping) and "pcssl_version" in contents:
        raise PcsslError(f"{path} is in pcssl's format already. Use it as it is.")
    state = _state_in(contents)
    for importer in importers:
        if importer.recognises(state):
            return importer.convert(state), importer.description
    known = "; ".join(importer.description for importer in importers)
    raise PcsslError(f"{path} is no published checkpoint that pcssl knows. Pass one of: {known}.")


def _state_in(contents: Any) -> dict[str, Tensor]:
    """The weights, out of their container and without DDP's prefix. Empty if there are none."""
    if not isinstance(contents, Mapping):
        return {}
    state = next((contents[key] for key in _CONTAINERS if key in contents), contents)
    if not isinstance(state, Mapping) or not all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in state.items()
    ):
        return {}
    return {key.removeprefix("module."): value for key, value in state.items()}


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
