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

from .format import Checkpoint, read_tensors


class Importer(Protocol):
    description: str

    def recognises(self, contents: Mapping[str, Any]) -> bool: ...

    def convert(self, contents: Mapping[str, Any]) -> Checkpoint: ...


def import_published(path: Path) -> tuple[Checkpoint, str]:
    """The file in pcssl's format, and a description of what it was."""
    contents = read_tensors(path)
    for project in shipped_projects():
        if (PROJECTS_DIR / project / "published.py").is_file():
            try:
                import_module(f"pcssl.projects.{project}.published")
            except Exception as error:  # a broken project must not hide the others' importers
                logger.warning(f"The importers of {project} are unavailable: {first_line(error)}.")
    importers: list[Importer] = [cls() for cls in IMPORTERS.module_dict.values()]
    if isinstance(contents, Mapping) and all(isinstance(key, str) for key in contents):
        if "format_version" in contents and "pcssl_version" in contents:
            raise PcsslError(f"{path} is in pcssl's format already. Use it as it is.")
        contents = {key.removeprefix("module."): value for key, value in contents.items()}
        for importer in importers:
            if importer.recognises(contents):
                return importer.convert(contents), importer.description
    known = "; ".join(importer.description for importer in importers)
    raise PcsslError(f"{path} is no published checkpoint that pcssl knows. Pass one of: {known}.")


_TRANSFORMER_NAMES = {
    r"encoder\.first_conv\.": "patch_net.first.",
    r"encoder\.second_conv\.0\.": "patch_net.join.",
    r"encoder\.second_conv\.1\.": "patch_net.second.0.",
    r"encoder\.second_conv\.3\.": "patch_net.second.2.",
    r"reduce_dim\.": "widen.",
    r"pos_embed\.": "position.",
    r"blocks\.blocks\.": "blocks.",
    r"cls_token$": "class_token",
    r"cls_pos$": "class_position",
}


def transformer_weights(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the tensors of Point-BERT's Transformer and its descendants for `PointTransformer`."""
    renamed = {}
    for key, tensor in state.items():
        is_convolution = "_conv." in key and tensor.ndim == 3
        for theirs, ours in _TRANSFORMER_NAMES.items():
            key = re.sub(f"^{theirs}", ours, key)
        renamed[key] = tensor.squeeze(-1) if is_convolution else tensor
    return renamed
