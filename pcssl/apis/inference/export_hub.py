"""A model as a folder for the Hugging Face Hub, with its model card."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tabulate import tabulate

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.folders import CONFIG, WEIGHTS, folder_files
from pcssl.checkpoint.hub import is_model_name
from pcssl.runtime.files import atomic_write, encoded, read_json

from ..files.outputs import OutputGuard

_CARD = "README.md"


def export_hub(
    checkpoint: str | Path, out: str | Path, *, encoder_only: bool = False, overwrite: bool = False
) -> Path:
    """Write the folder `out`, which serves wherever a checkpoint does. Nothing is uploaded.

    It holds `model.safetensors`, `config.json`, and a model card with the scores of the run whose
    `final.pth` this is.

    Args:
        encoder_only: Leave out the heads and all else but the backbone.
    """
    stored = Checkpoint.load(checkpoint).without_local_paths()
    if encoder_only:
        model = {key: part for key, part in stored.model.items() if key in {"backbone", "adapter"}}
        weights = {f"backbone.{name}": tensor for name, tensor in stored.part("backbone").items()}
        stored = replace(stored, model=model, state_dict=weights, classes=[])
    files = folder_files(stored.contents()) | {_CARD: encoded(_card(stored, _scores(checkpoint)))}
    inputs = [checkpoint, *(Path(checkpoint, name) for name in (CONFIG, WEIGHTS))]
    guard = OutputGuard("export", overwrite, inputs)
    outputs = {name: guard.file(Path(out, name), Path(name).suffix) for name in files}
    for name, output in outputs.items():
        with output.writing(), atomic_write(output.path) as stream:
            stream.write(files[name])
    return Path(out).expanduser()


def _scores(checkpoint: str | Path) -> dict[str, Any]:
    metrics = Path(checkpoint).with_name("metrics.json")
    is_of_run = Path(checkpoint).name == "final.pth" and not is_model_name(checkpoint)
    return read_json(metrics) if is_of_run and metrics.is_file() else {}


def _card(stored: Checkpoint, scores: Mapping[str, Any]) -> str:
    """Names come from users' files, so they stand in blocks of code."""
    terms, task = stored.data_info.license, stored.model.get("type")
    header = ["library_name: pcssl", "tags: [point-cloud]"]
    header += [f"license: {json.dumps(terms.lower())}"] if terms else []
    facts = {
        "backbone": stored.model["backbone"]["type"],
        "task": task,
        "inputs": ["x", "y", "z", *stored.channels],
        "preprocessing": [step["type"] for step in stored.preprocessing],
        "classes": stored.classes,
        "pcssl": stored.pcssl_version,
    }
    lines = (f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in facts.items() if v)
    commands = ["pcssl embed hf://OWNER/NAME scans/ --out embeddings.npz"]
    commands += ["pcssl predict hf://OWNER/NAME scans/ --out OUT"] if stored.classes else []
    parts = [
        "\n".join(["---", *header, "---"]),
        "# A point-cloud model for pcssl",
        _as_code("\n".join(lines)),
        "## Use",
        "Put this repository in place of `OWNER/NAME`, or pass this folder's path.",
        _as_code("\n".join(commands)),
    ]
    if scores:
        table = tabulate(scores.items(), tablefmt="plain", floatfmt=".4g")
        parts += [
            "## Scores",
            "Those of the run that trained it, on its own data.",
            _as_code(table),
        ]
    return "\n\n".join(parts) + "\n"


def _as_code(text: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}\n{text}\n{fence}"
