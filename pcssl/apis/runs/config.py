"""A config as it would run, without running it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from pcssl.datasets import PointDataset, reusing_datasets
from pcssl.engine.config import loading
from pcssl.engine.config.provenance import chosen_keys
from pcssl.engine.config.tree import Tree, refers_to, without_variables
from pcssl.engine.experiment.auto import adapt
from pcssl.engine.experiment.preflight import check_stage
from pcssl.engine.experiment.pretrained import with_pretrained_backbones
from pcssl.engine.experiment.run_record import as_python
from pcssl.engine.experiment.trainer import stage_dataset
from pcssl.engine.plan.stages import Stage, first_trials, plan_stages
from pcssl.errors import PcsslError, suggest

from .options import configure


def load_config(
    config: str | Path,
    *,
    cfg_options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    stage: str | None = None,
) -> Config:
    """One stage's config, with its bases merged and every reference replaced by its value.

    Args:
        config: A path, or a shipped name such as `point_mae/quickstart`.
        cfg_options: Overrides by dotted key, as for `--cfg-options`.
        data: The data root. Without one, settings that follow from the data stay unset.
        stage: A stage's name, or `case/stage` in a config with cases. Default: the first.

    Example:
        >>> cfg = pcssl.load_config("classification/quickstart")
        >>> dataset = build_dataset(cfg.train_dataloader.dataset, cfg.preprocessing)
    """
    return Config(without_variables(load_stage(config, cfg_options, data, stage).config))


def config_text(
    config: str | Path,
    *,
    cfg_options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    for_training: bool = True,
) -> str:
    """What `--print-config` prints: the whole config as one Python file, which loads again.

    Args:
        for_training: Fill in the settings that follow from the data and from `pretrained`.
            `pcssl test` takes those from its checkpoint.
    """
    overrides = dict(cfg_options or {})
    if for_training:
        return as_python(_resolved(config, overrides, data, work_dir))
    return as_python(configure(config, overrides, data, work_dir)[0])


def load_stage(
    config: str | Path,
    cfg_options: Mapping[str, Any] | None,
    data: str | Path | None,
    name: str | None,
) -> Stage:
    """The stage of that name, at the first seed and fold. The arguments are `load_config`'s."""
    tree = _resolved(config, dict(cfg_options or {}), data)
    stages = {
        "/".join(filter(None, (stage.trial.case, stage.name))): stage
        for stage in first_trials(plan_stages(tree, Path(str(tree["work_dir"] or ""))))
    }
    if name is not None and name not in stages:
        raise PcsslError(f"{config} has no stage {name!r}. {suggest(name, stages)}")
    return stages[name or next(iter(stages))]


def training_data(stage: Stage, config: str | Path) -> PointDataset:
    """The dataset of a stage from `load_stage`, which itself does not insist on a data root."""
    if stage.config.get("data_root", "") is None:
        raise PcsslError(f"{config} sets no data_root. Pass --data PATH.")
    return stage_dataset(stage)


def _resolved(
    config: str | Path,
    overrides: Mapping[str, Any],
    data: str | Path | None,
    work_dir: str | Path | None = None,
) -> Tree:
    path = loading.find_config(config)
    if data is None:
        tree = loading.load_config(path, overrides, quietly=True)
        if refers_to(tree, "data_root") and tree.get("data_root") is None:
            return tree | {"data_root": None, "work_dir": work_dir or tree["work_dir"]}
    tree, chosen = configure(config, overrides, data, work_dir)[0], chosen_keys(path, overrides)
    with reusing_datasets():
        tree = with_pretrained_backbones(adapt(tree, chosen), chosen)
    for stage in first_trials(plan_stages(tree, Path())):
        check_stage(stage)
    return tree
