"""Reading `run.json`, which needs no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcssl.checkpoint.versions import require_version
from pcssl.errors import PcsslError
from pcssl.io.faults import reading
from pcssl.runtime.files import read_json

from ..config.renamed import with_current_names

FORMAT_VERSION = 1
RECORD = "run.json"
# The config key under which `pcssl test` records its checkpoint.
TESTED = "tested_checkpoint"
_FIELDS = {
    "format_version": int,
    "config": dict,
    "seeds": list,
    "device": str,
    "ranks": int,
    "versions": dict,
}


def read_record(folder: Path) -> dict[str, Any]:
    with reading(folder / RECORD, "the record of a run", "Copy the folder again."):
        record = dict(read_json(folder / RECORD))
    if "format_version" in record:
        require_version(folder / RECORD, record["format_version"], FORMAT_VERSION)
    if invalid := [key for key, kind in _FIELDS.items() if not isinstance(record.get(key), kind)]:
        raise PcsslError(
            f"{folder / RECORD} is not the record of a pcssl run: it has no valid {invalid[0]}. "
            "Choose another folder, or copy this one again."
        )
    return record | {"config": with_current_names(record["config"])}


def holds_request_only(record: Mapping[str, Any]) -> bool:
    """Whether the record has the early format, with the config as requested and not as it ran.

    Its config keeps `amp="auto"`, and the recipe's backbone in place of that of `--pretrained`.
    """
    return "precision" not in record
