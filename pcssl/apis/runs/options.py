"""The options that `train` and `test` share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pcssl.checkpoint.hub import is_model_name, refuse_unknown_name
from pcssl.engine.config.loading import find_config, load_config
from pcssl.engine.config.overrides import with_flags
from pcssl.engine.config.tree import Tree, refers_to
from pcssl.engine.experiment.run_record import check_ranks_agree
from pcssl.engine.plan.effects import idle_overrides, in_training
from pcssl.errors import PcsslError
from pcssl.registry import PROTOCOLS
from pcssl.settings import settings_of

DataRoots = str | Path | Sequence[str | Path]


def configure(
    config: str | Path,
    overrides: Mapping[str, Any],
    data: DataRoots | None,
    work_dir: str | Path | None = None,
) -> tuple[Tree, str]:
    """The config with its overrides, and a name for the run."""
    path = find_config(config)
    if isinstance(data, list | tuple):
        data = data[0] if len(set(data)) == 1 else list(data)
    with_flags(overrides, {"data_root": data, "work_dir": work_dir})
    if any(key.startswith("evaluation.robustness") for key in overrides):
        _check_robustness(path, overrides)
    tree = load_config(path, overrides)
    if idle := idle_overrides(path, overrides, in_training):
        raise PcsslError(
            f"{idle[0]} would have no effect: every stage is the same without it, as other "
            "settings take its place or leave it unread. Leave it out."
        )
    if work_dir is not None:
        tree["work_dir"] = str(work_dir)
    if refers_to(tree, "data_root"):
        root: Any = data or tree.get("data_root")
        if not root:
            raise PcsslError(f"{config} sets no data_root. Pass --data PATH.")
        is_list = isinstance(root, list | tuple)
        tree["data_root"] = [absolute(folder) for folder in root] if is_list else absolute(root)
    elif data is not None:
        raise PcsslError(
            f'{config} reads no data folder through "${{data_root}}", so --data would have no '
            "effect. Make that its dataset's root, or use a config such as pointsd/modelnet40_cpu."
        )
    if tree["pretrained"] is not None:
        tree["pretrained"] = absolute_source(tree["pretrained"])
    check_ranks_agree(tree)
    return tree, f"{path.resolve().parent.name}_{path.stem}"


def _check_robustness(path: Path, overrides: Mapping[str, Any]) -> None:
    scoring = overrides.get("evaluation", load_config(path, {})["evaluation"])
    kind = scoring and PROTOCOLS.lookup(scoring.get("type", ""))
    if not scoring or (kind and "robustness" not in settings_of(kind)):
        raise PcsslError(
            "--robustness is for the scores of classifiers and probes of objects, which this run "
            "does not have. Leave it out."
        )


def absolute_source(checkpoint: str | Path) -> str:
    """`absolute`, unless it is a model's name."""
    if is_model_name(checkpoint):
        return str(checkpoint)
    refuse_unknown_name(checkpoint)
    return absolute(checkpoint)


def absolute(path: str | Path) -> str:
    """So that a run's record holds wherever it is resumed from."""
    return str(Path(str(path)).expanduser().resolve())
