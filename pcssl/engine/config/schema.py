"""The types of the config values that the engine reads itself. Classes declare their own."""

from collections.abc import Mapping, Sequence
from typing import Any

from pcssl.settings import check_keys, check_kind
from pcssl.settings.stock import HARMLESS

from .tree import Tree, is_reference, layers

# The dicts that name no class, with all the keys that they may have.
PLAIN_PARTS: dict[str, dict[str, Any]] = {
    "train_dataloader": {
        "dataset": Mapping,
        **dict.fromkeys(("batch_size", "num_workers"), int),
        **dict.fromkeys(("balance", "drop_last", "persistent_workers"), bool),
        "prefetch_factor": int | None,
    },
    "randomness": {"seed": int, "deterministic": bool},
    "auto_scale_lr": {"base_batch_size": int | None, "rule": str},
    "env_cfg": {"cudnn_benchmark": bool, "mp_cfg": Mapping, "resource_limit": int},
    "env_cfg.mp_cfg": {"mp_start_method": str, "opencv_num_threads": int},
    "custom_imports": {"imports": str | Sequence[str], "allow_failed_imports": bool},
    "compile": {
        "backend": Any,
        "mode": str | None,
        "options": Mapping | None,
        **dict.fromkeys(("fullgraph", "dynamic"), bool | None),
    },
    "log_processor": {
        "type": str,
        **dict.fromkeys(("by_epoch", "custom_cfg", "log_with_hierarchy", "mean_pattern"), Any),
        **dict.fromkeys(("window_size", "num_digits"), int),
    },
}
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("sync_batch_norm", "find_unused_parameters", "keep_repeats", "explain"), bool),
    **dict.fromkeys(("model", "train_cfg", "optim_wrapper", "train_dataloader"), Mapping),
    **dict.fromkeys(("randomness", "auto_scale_lr", "env_cfg", "log_processor"), Mapping),
    **dict.fromkeys(("dataset", "evaluation", "visualizer", "custom_imports"), Mapping | None),
    **dict.fromkeys(("evaluation.train", "evaluation.test", "model.backbone"), Mapping | None),
    "auto": Mapping | None,
    "work_dir": str | int | None,  # a command line makes a number of the folder 1
    **dict.fromkeys(("pretrained", "output_stage"), str | None),
    **dict.fromkeys(("preprocessing", "custom_hooks"), Sequence[Mapping]),
    "budget": Mapping | None,
    **dict.fromkeys(("budget.clouds", "budget.least_epochs", "budget.most_epochs"), float),
    "budget.most_clouds": int | None,
    "by_device": Mapping[str, Mapping] | None,
    "default_hooks": Mapping[str, Mapping | None],
    "optimizers": Mapping[str, Mapping],
    "param_scheduler": Mapping | Sequence[Mapping] | None,
    "activation_checkpointing": bool | str | Sequence[str] | None,
    "compile": bool | Mapping,
    "visualizer.vis_backends": Sequence[Mapping] | None,
    "visualizer.name": str,
    "cuda_graphs": bool,
    "log_level": str,
    **{f"{part}.{key}": kind for part, keys in PLAIN_PARTS.items() for key, kind in keys.items()},
}


def check_overlays(layer: Tree, prefix: str = "") -> None:
    """Refuse `cases` and `stages` that are not dicts of overlays. All later steps walk them."""
    for group in ("cases", "stages"):
        check_kind(prefix + group, layer.get(group), Mapping[str, Mapping | None] | None)
        for name, overlay in (layer.get(group) or {}).items():
            check_kind(f"A name in {prefix}{group}", name, str)
            if isinstance(overlay, dict):
                check_overlays(overlay, f"{prefix}{group}.{name}.")


def check_schema(layer: Mapping[str, Any], prefix: str = "", parent: str = "") -> None:
    """Refuse mistyped values and unknown keys of plain parts. References wait until resolved.

    Args:
        prefix: The layer's place in the config, such as "stages.stage1.", for messages.
        parent: The dotted key of `layer` within a stage's config, with a final dot.
    """
    for name, value in layer.items():
        key = f"{parent}{name}"
        if key in _KINDS and not is_reference(value):
            check_kind(prefix + key, value, _KINDS[key])
        if key in _KINDS and isinstance(value, Mapping):
            if key in PLAIN_PARTS:
                check_keys(prefix + key, value, [*PLAIN_PARTS[key], "_delete_"])
            check_schema(value, prefix, f"{key}.")


def drop_harmless_keys(config: Tree) -> None:
    """Remove the stock MMEngine keys whose values ask for what pcssl does anyway."""
    for layer in layers(config).values():
        for key, values in HARMLESS.items():
            part, _, name = key.rpartition(".")
            owner = layer.get(part) if part else layer
            if isinstance(owner, dict) and name in owner and owner[name] in values:
                del owner[name]
