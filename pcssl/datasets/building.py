"""A dataset from its config, with the choices that any dataset allows."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pcssl.errors import PcsslError, suggest
from pcssl.registry import DATASETS

from .base import PointDataset
from .reuse import reused
from .scenes.base import require_scenes
from .subsets import Episode, limited, stratified_fraction
from .transforms import TransformConfigs


def build_dataset(config: Mapping[str, Any], preprocessing: TransformConfigs) -> PointDataset:
    """Besides its type's settings, a config may give `episode`, `fraction`, `limit` and `seed`.

    For scenes, it may give `point_fraction` too.
    """
    own = dict(config)
    episode, fraction, limit = (own.pop(key, None) for key in ("episode", "fraction", "limit"))
    seed, point_fraction = own.pop("seed", 0), own.pop("point_fraction", None)
    dataset = _whole(own, preprocessing)
    if episode is not None:
        splits = ("fit", "val") if dataset.split in ("fit", "val") else ("train", "test")
        support, query = (_whole({**own, "split": split}, preprocessing) for split in splits)
        dataset = _episode(episode).draw(support, query, seed)[splits.index(dataset.split)]
    if fraction is not None:
        dataset = stratified_fraction(dataset, fraction, seed)
    if point_fraction is not None:
        dataset = require_scenes(dataset, "point_fraction").with_point_fraction(
            point_fraction, seed
        )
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
