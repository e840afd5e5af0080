"""A model as a folder of safetensors and JSON, as the Hugging Face Hub keeps it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load, save
from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.runtime.collectives import on_main

from .tensor_files import refusing_damage, to_plain

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_ORIGIN = "origin:"  # starts the names of tensors that are no weights


def folder_files(contents: Mapping[str, Any]) -> dict[str, bytes]:
    """The files, by name, that hold a checkpoint's contents."""
    config = to_plain(contents)
    tensors, origin = config.pop("state_dict"), config["origin"]
    for key in [key for key, value in origin.items() if isinstance(value, Tensor)]:
        tensors[_ORIGIN + key] = origin.pop(key)
    # Copies, since safetensors refuses tensors that share memory.
    weights = save({name: tensor.contiguous().clone() for name, tensor in tensors.items()})
    return {CONFIG: (json.dumps(config, indent=2) + "\n").encode(), WEIGHTS: weights}


def read_folder(folder: Path) -> dict[str, Any]:
    """What `folder_files` was given. Another project's config comes with its tensors likewise."""

    def read() -> list[bytes]:
        if not all((folder / name).is_file() for name in (CONFIG, WEIGHTS)):
            raise PcsslError(
                f"The checkpoint {folder} is a folder without {CONFIG} and {WEIGHTS}. Pass a file, "
                "such as a run's final.pth."
            )
        return [(folder / name).read_bytes() for name in (CONFIG, WEIGHTS)]

    config, weights = on_main(read)
    with refusing_damage(folder):
        contents, tensors = dict(json.loads(config)), load(weights)
        for name in [name for name in tensors if name.startswith(_ORIGIN)]:
            contents["origin"][name.removeprefix(_ORIGIN)] = tensors.pop(name)
    return contents | {"state_dict": tensors}
