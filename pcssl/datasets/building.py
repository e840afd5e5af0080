"""A dataset from its config, with the choices that any dataset allows."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pcssl.errors import PcsslError, suggest
from pcssl.registry import DATASETS

from .base import PointDataset
from .reuse import reused
from .subsets import Episode, limited, stratified_fraction
from .transforms import TransformConfigs


def build_dataset(config: Mapping[str, Any], preprocessing: TransformConfigs) -> PointDataset:
    """Besides its type's settings, a config may give `episode`, `fraction`, `limit` and `seed`."""
    own = dict(config)
    episode, fraction, limit = (own.pop(key, None) for key in ("episode", "fraction", "limit"))
    seed = own.pop("seed", 0)
    dataset = _whole(own, preprocessing)
    if episode is not None:
        splits = ("fit", "val") if dataset.split in ("fit", "val") else ("train", "test")
        support, query = (_whole({**own, "split": split}, preprocessing) for split in splits)
        dataset = _episode(episode).draw(support, query, seed)[splits.index(dataset.split)]
    if fraction is not None:
        dataset = stratified_fraction(dataset, fraction, seed)
    return dataset if limit is None else limited(dataset, limit)


def _whole(config: Mapping[str, Any], preprocessing: TransformConfigs) -> PointDataset:
    return reused(
        (sorted(config.items()), preprocessing),
        lambda: DATASETS.build_as(PointDataset, config, "dataset", preprocessing=preprocessing),
    )


def _episode(config: Mapping[str, Any]) -> Episode:
    if not isinstance(config, Mapping):
        raise PcsslError(f"dataset.episode must be dict(ways=..., shots=...), not {config!r}.")
    known = [each.name for each in fields(Episode)]
    for key in config.keys() - known:
        raise PcsslError(f"dataset.episode has no setting {key!r}. {suggest(key, known)}")
    for key in {"ways", "shots"} - config.keys():
        raise PcsslError(f"dataset.episode needs the setting {key!r}. Add it to the config.")
    return Episode(**config)
