"""`final.pth`: a model that explains itself, and holds nothing but data."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcssl import __version__
from pcssl.errors import PcsslError
from pcssl.registry import MODELS, TRANSFORMS
from pcssl.runtime.files import atomic_write

FORMAT_VERSION = 1
_FORMAT = "pcssl.model"
# Published files keep their scores as NumPy's numbers, under the names of NumPy 1 or 2.
_NUMPY_SCALARS: list[Any] = [
    *(
        (np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar")
        for core in ("core", "_core")
    ),
    np.dtype,
    *(type(np.dtype(code)) for code in "fdil"),
]


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """
    Args:
        model: The task's config, with its `backbone` and `head`. An imported encoder has
            no `type`.
        state_dict: The task's tensors, less those that a named source can supply.
        preprocessing: The transforms that lead from a raw cloud to the backbone's input.
        up_axis: Of the backbone's input. Clouds are turned to it last.
        channels: The backbone's inputs besides xyz, name to width.
        classes: The names of the classes that the model predicts, if any.
        origin: Of a model trained on a user's files: the `up_axis` and `columns` by which they
            were read, and in `learned` numbers by which to recognise each labelled one.
        init_seed: The seed from which the backbone's untrained weights follow.
        imports: The outside modules that registered parts of the model.
    """

    model: dict[str, Any]
    state_dict: dict[str, Tensor]
    preprocessing: list[dict[str, Any]]
    up_axis: str = "z"
    channels: dict[str, int] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)
    init_seed: int = 0
    imports: list[str] = field(default_factory=list)
    pcssl_version: str = __version__

    def save(self, path: Path) -> None:
        contents = {each.name: getattr(self, each.name) for each in fields(self)}
        write_tensors(path, {"format": _FORMAT, "format_version": FORMAT_VERSION, **contents})

    @classmethod
    def load(cls, path: str | Path) -> "Checkpoint":
        contents = read_tensors(Path(path))
        if not isinstance(contents, dict) or contents.get("format") != _FORMAT:
            raise PcsslError(
                f"{path} is not a pcssl model. Pass a run's final.pth, or import published "
                f"weights first: pcssl convert {path} OURS.pth"
            )
        if contents.get("format_version") != FORMAT_VERSION:
            raise PcsslError(
                f"{path} has format version {contents.get('format_version')}, but this pcssl reads "
                f"version {FORMAT_VERSION}. Upgrade pcssl."
            )
        if missing := [each.name for each in fields(cls) if each.name not in contents]:
            raise PcsslError(
                f"{path} lacks {', '.join(missing)}. Copy it again from its run folder."
            )
        if not all(isinstance(contents[key], dict) for key in ("model", "state_dict", "origin")):
            raise PcsslError(f"{path} is damaged. Copy it again from its run folder.")
        checkpoint = cls(**{each.name: contents[each.name] for each in fields(cls)})
        checkpoint.check_config([checkpoint.model.get("backbone"), checkpoint.preprocessing], path)
        return checkpoint

    def check_config(self, config: Any, source: str | Path) -> None:
        """Call this on a stored config before building it: MMEngine would import what it names."""
        if isinstance(config, Mapping):
            if "_scope_" in config:
                raise PcsslError(
                    f"{source} asks for the scope {config['_scope_']!r}. pcssl writes no such "
                    "file; do not use it."
                )
            name = config.get("type")
            if "type" in config and not (
                isinstance(name, str) and (MODELS.own(name) or TRANSFORMS.own(name))
            ):
                modules = " ".join(f"--import {module}" for module in self.imports or ["MODULE"])
                raise PcsslError(
                    f"{source} needs {name!r}, which is not registered. If you trust the code "
                    f"that defines it, pass {modules} (in Python, import it first)."
                )
            config = list(config.values())
        if isinstance(config, list | tuple):
            for value in config:
                self.check_config(value, source)

    def part(self, name: str) -> dict[str, Tensor]:
        """The tensors of one part of the task, such as `backbone`."""
        prefix = f"{name}."
        return {
            key.removeprefix(prefix): value
            for key, value in self.state_dict.items()
            if key.startswith(prefix)
        }


def read_tensors(path: Path) -> Any:
    """Load a torch file to the CPU without running any code from it."""
    if not path.is_file():
        fault = "is a folder" if path.is_dir() else "does not exist"
        raise PcsslError(f"The checkpoint {path} {fault}. Pass a file, such as a run's final.pth.")
    try:
        with torch.serialization.safe_globals(_NUMPY_SCALARS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise PcsslError(
            f"{path} is not a checkpoint of plain tensors, and loading anything else could run "
            "code. Pass a run's final.pth, or a published state dict."
        ) from error
    except Exception as error:  # torch raises most kinds of error on damaged bytes
        raise PcsslError(
            f"{path} is truncated, damaged or not a checkpoint. Copy or download it again."
        ) from error


def write_tensors(path: Path, contents: Mapping[str, Any]) -> None:
    """Save atomically, in a form that `read_tensors` accepts."""
    plain = to_plain(contents)
    with atomic_write(path) as stream:
        torch.save(plain, stream)


def to_plain(value: Any) -> Any:
    """The same data as built-in values and CPU tensors."""
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(to_plain(item) for item in value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, PurePath):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise PcsslError(
        f"A checkpoint cannot store {value!r}. Use numbers, text, lists and dicts, and name "
        "classes by string."
    )
