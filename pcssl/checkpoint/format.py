"""`final.pth`: a model that explains itself, and holds nothing but data."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from pcssl import __version__
from pcssl.errors import PcsslError
from pcssl.registry import MODELS, TRANSFORMS
from pcssl.runtime.collectives import on_main
from pcssl.runtime.progress import logger
from pcssl.settings.trees import walk

from .data_info import DataInfo
from .folders import read_folder
from .hub import is_model_name, model_files, refuse_unknown_name
from .importing import PublishedState, importer_for
from .local_paths import refuse_placeholder, restore_paths, split_paths, write_paths
from .tensor_files import read_own, write_tensors
from .validation import building_from, check_contents, damaged
from .versions import require_version

FORMAT_VERSION = 1
_FORMAT = "pcssl.model"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The contents of a `final.pth`.

    Args:
        model: The task's config, with its `backbone` and `head`. An imported encoder has
            no `type`.
        state_dict: The task's tensors, less those that a named source can supply.
        preprocessing: The transforms that lead from a raw cloud to the backbone's input.
        up_axis: Of the backbone's input. Clouds are turned to it last.
        channels: The backbone's inputs besides xyz, name to width.
        classes: The names of the classes that the model predicts, if any.
        origin: What the training dataset recorded about its files. Read it by `data_info`.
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

    @property
    def data_info(self) -> DataInfo:
        return DataInfo.of(self.origin)

    def save(self, path: Path, run_folder: Path | None = None) -> None:
        """Absolute paths in the config go into `<name>.paths.json`, and not into the checkpoint.

        Args:
            run_folder: Paths within it are stored as relative ones, so that it can be moved.
        """
        configs, paths = split_paths(self._configs())
        if paths:
            write_paths(path, paths, run_folder)
        write_tensors(path, self.contents() | configs)

    def contents(self) -> dict[str, Any]:
        """The fields, and the marks of the format, as a file holds them."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return {"format": _FORMAT, "format_version": FORMAT_VERSION, **values}

    @classmethod
    def load(cls, path: str | Path) -> "Checkpoint":
        """Load a file, an exported folder, a known name, or `hf://owner/name[@revision]`."""
        refuse_placeholder(str(path))
        contents = _read(path)
        check_contents(contents, path)
        checkpoint = cls(**{entry.name: contents[entry.name] for entry in fields(cls)})
        checkpoint = replace(checkpoint, **restore_paths(checkpoint._configs(), Path(path)))
        if terms := checkpoint.data_info.license:
            tell_license(str(path), terms)
        checkpoint.check_config([checkpoint.model["backbone"], checkpoint.preprocessing], path)
        with building_from(path):
            MODELS.resolve(checkpoint.model["backbone"])
            for step in checkpoint.preprocessing:
                if not hasattr(TRANSFORMS.build(step), "evaluate"):  # as a CloudTransform has
                    raise damaged(path, f"its preprocessing holds {step['type']}")
        return checkpoint

    def without_local_paths(self) -> "Checkpoint":
        """With placeholders for the absolute paths in its config, for what is passed on."""
        return replace(self, **split_paths(self._configs())[0])

    def _configs(self) -> dict[str, Any]:
        return {"model": self.model, "preprocessing": self.preprocessing}

    def check_config(self, config: Any, source: str | Path) -> None:
        """Call this on a stored config before building it: MMEngine would import what it names."""
        for part in (node for _, node in walk(config) if isinstance(node, Mapping)):
            if "_scope_" in part:
                raise PcsslError(
                    f"{source} asks for the scope {part['_scope_']!r}. pcssl writes no such "
                    "file; do not use it."
                )
            # A run writes its config out as Python, and MMEngine does not escape keys there.
            if unsafe := [key for key in part if not re.fullmatch(r"[\w .-]+", str(key))]:
                raise PcsslError(
                    f"{source} has the setting {unsafe[0]!r}. pcssl writes no such file; do not "
                    "use it."
                )
            name = part.get("type")
            if "type" in part and not (
                isinstance(name, str) and (MODELS.lookup(name) or TRANSFORMS.lookup(name))
            ):
                modules = " ".join(f"--import {module}" for module in self.imports or ["MODULE"])
                raise PcsslError(
                    f"{source} needs {name!r}, which is not registered. If you trust the code "
                    f"that defines it, pass {modules} (in Python, import it first)."
                )

    def check_channels(self, backbone_channels: Mapping[str, int], source: str | Path) -> None:
        """Files are read by `channels`, and would be blamed for lacking one that is not needed."""
        if any(backbone_channels.get(name) != width for name, width in self.channels.items()):
            raise damaged(source, f"its channels {self.channels} are not those of its backbone")

    def part(self, name: str) -> dict[str, Tensor]:
        """The tensors of one part of the task, such as `backbone`."""
        prefix = f"{name}."
        return {
            key.removeprefix(prefix): value
            for key, value in self.state_dict.items()
            if key.startswith(prefix)
        }


def _read(source: str | Path) -> Mapping[str, Any]:
    def locate() -> tuple[bool, list[Path], bool]:
        is_named = is_model_name(source)
        if not is_named:
            refuse_unknown_name(source)
        files = model_files(str(source)) if is_named else [Path(source)]
        return is_named, files, os.path.isdir(files[0])

    is_named, files, is_folder = on_main(locate)
    if is_folder:
        contents = read_folder(files[0])
        if contents.get("format") == _FORMAT:
            require_version(source, contents.get("format_version"), FORMAT_VERSION)
            return contents
        state = PublishedState(
            {"state_dict": contents.pop("state_dict"), "config": contents}, Path(source)
        )
    elif is_named:
        state = on_main(lambda: PublishedState.read(*files))
    elif (own := read_own(files[0], _FORMAT, FORMAT_VERSION)) is not None:
        return own
    else:
        raise PcsslError(
            f"{source} is not a pcssl model. Pass a run's final.pth, or import published "
            f"weights first: pcssl convert {source} OURS.pth"
        )
    return importer_for(state).convert(state).contents()


_told: set[str] = set()


def tell_license(source: str, terms: str) -> None:
    """Once in a process, if the licence is not for commercial use."""
    if "-NC" in terms.upper() and terms not in _told:
        _told.add(terms)
        logger.warning(
            f"Warning: {source} holds or stems from weights under {terms}, which forbids "
            "commercial use."
        )
