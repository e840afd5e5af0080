"""A dataset from its config, with the choices that any dataset allows."""

from collections.abc import Mapping
from typing import Any

from pcssl.errors import PcsslError
from pcssl.registry import DATASETS
from pcssl.settings import check_keys, fits, settings_of

from .base import PointDataset
from .reuse import reused
from .scenes.base import require_scenes
from .subsets import Episode, limited, stratified_fraction
from .transforms import TransformConfigs


def dataset_class(config: Mapping[str, Any]) -> type[PointDataset]:
    is_typed = isinstance(config, Mapping) and "type" in config
    named = {"type": config["type"]} if is_typed else config
    DATASETS.require(PointDataset, named, "dataset")
    return DATASETS.resolve(named)


def build_dataset(config: Mapping[str, Any], preprocessing: TransformConfigs) -> PointDataset:
    """Besides its type's settings, a config may give `episode`, `fraction`, `limit` and `seed`.

    For scenes, it may give `point_fraction` too.
    """
    settings = dict(config)
    episode, fraction, limit = (settings.pop(key, None) for key in ("episode", "fraction", "limit"))
    seed, point_fraction = settings.pop("seed", 0), settings.pop("point_fraction", None)
    dataset = _whole(settings, preprocessing)
    if episode is not None:
        check_keys("dataset.episode", episode, settings_of(Episode), ["shots", "ways"])
        splits = ("fit", "val") if dataset.split in ("fit", "val") else ("train", "test")
        support, query = (_whole({**settings, "split": split}, preprocessing) for split in splits)
        dataset = Episode(**episode).draw(support, query, seed)[splits.index(dataset.split)]
    if fraction is not None:
        dataset = stratified_fraction(dataset, fraction, seed)
    if point_fraction is not None:
        dataset = require_scenes(dataset, "point_fraction").with_point_fraction(
            point_fraction, seed
        )
    return (dataset if limit is None else limited(dataset, limit)).for_training()


def _whole(config: Mapping[str, Any], preprocessing: TransformConfigs) -> PointDataset:
    if isinstance(config.get("root"), list | tuple):
        root = settings_of(dataset_class(config)).get("root")
        if root is not None and not fits(config["root"], root.annotation):
            raise PcsslError(
                f"{config['type']} reads one folder. Pass --data once, or list several datasets "
                "in the config."
            )
    return reused(
        (sorted(config.items()), preprocessing),
        lambda: DATASETS.build_as(PointDataset, config, "dataset", preprocessing=preprocessing),
    )
