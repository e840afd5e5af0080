"""The record of a run's data, by which it refuses to resume with other data."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.checkpoint import Checkpoint, weights_fingerprint
from pcssl.datasets import PointDataset
from pcssl.errors import PcsslError, some
from pcssl.io.faults import reading
from pcssl.runtime.cache import fingerprint
from pcssl.runtime.collectives import all_gather_object, world_size
from pcssl.runtime.files import read_json, write_json

DATA_RECORD = "data.json"
_SPOT_CHECKS = 16

Samples = dict[str, list[str]]  # equally long lists: `ids`, `labels` and `checksums`


def describe_data(uses: Mapping[str, PointDataset], pretrained: Collection[str]) -> dict[str, Any]:
    """Reads every sample. `uses` names what each dataset serves; equal ones are listed once."""
    listed = {name: _samples(dataset) for name, dataset in uses.items()}
    keys = {name: fingerprint(repr(samples))[:16] for name, samples in listed.items()}
    return {
        "uses": keys,
        "samples": {keys[name]: samples for name, samples in listed.items()},
        "pretrained": [
            weights_fingerprint(Checkpoint.load(path).state_dict) for path in pretrained
        ],
    }


def check_same_data(folder: Path, current: Mapping[str, Any]) -> None:
    """Refuse to continue the run in `folder` with other data than it has recorded."""
    path = folder / DATA_RECORD
    if not path.exists():
        return
    with reading(path, "the record of a run's data", "Copy the folder again."):
        stored = read_json(path)
        before = {name: stored["samples"][key] for name, key in stored["uses"].items()}
    way_out = "Restore that, or choose another --work-dir."
    for name, key in current["uses"].items():
        if name in before and before[name] != (now := current["samples"][key]):
            raise PcsslError(
                f"The {name} has changed since {folder} was started: "
                f"{_changes(before[name], now)}. {way_out}"
            )
    if stored["pretrained"] != current["pretrained"]:
        raise PcsslError(
            f"The --pretrained checkpoint has other weights than when {folder} was started. "
            f"{way_out}"
        )


def record_data(folder: Path, description: Mapping[str, Any]) -> None:
    if not (folder / DATA_RECORD).exists():
        write_json(folder / DATA_RECORD, description)


def check_ranks_have_same_data(uses: Mapping[str, PointDataset]) -> None:
    """Each node may read its own copy. Compares all ids and labels, and some of the clouds."""
    if world_size() == 1:
        return
    digests = {}
    for name, dataset in uses.items():
        spots = np.unique(np.linspace(0, len(dataset) - 1, _SPOT_CHECKS).astype(int))
        listing = (dataset.ids, dataset.class_names().tolist(), dataset.subset(spots).checksums())
        digests[name] = fingerprint(repr(listing))
    first, *others = all_gather_object(digests)
    for rank, other in enumerate(others, 1):
        if differing := [name for name in first if first[name] != other.get(name)]:
            raise PcsslError(
                f"The {differing[0]} on rank {rank} is not that on rank 0. Give every node the "
                "same files."
            )


def _samples(dataset: PointDataset) -> Samples:
    labels = dataset.class_names().tolist() or [""] * len(dataset)
    return {"ids": list(dataset.ids), "labels": labels, "checksums": dataset.checksums()}


def _changes(before: Samples, now: Samples) -> str:
    then, current = Counter(before["ids"]), Counter(now["ids"])
    changes = {"new": list(current - then), "gone": list(then - current)}
    for column, change in (("labels", "relabelled"), ("checksums", "with other contents")):
        old, new = (set(zip(data["ids"], data[column], strict=True)) for data in (before, now))
        changes[change] = sorted(name for name, _ in new - old if name in then)
    parts = [f"{len(ids)} {change} ({some(ids, 3)})" for change, ids in changes.items() if ids]
    return "; ".join(parts) or "its samples are in another order"
