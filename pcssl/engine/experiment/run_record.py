"""The record of what made a run, and the check that it goes on under the same config."""

import platform
import re
from collections.abc import Collection, Mapping
from importlib.metadata import version
from pathlib import Path
from pprint import pformat
from typing import Any

from mmengine import Config
from mmengine.dist import get_world_size

from pcssl import __version__
from pcssl.checkpoint.tensor_files import to_plain
from pcssl.errors import PcsslError
from pcssl.runtime.collectives import all_gather_object
from pcssl.runtime.devices import default_device, precision_name
from pcssl.runtime.files import write_json, write_text
from pcssl.settings.trees import map_tree, walk

from ..config.tree import Tree, default_config, flatten, merge, without_unread_parts
from ..plan.stages import plan_stages
from .record_file import FORMAT_VERSION, RECORD, TESTED, read_record

_LIBRARIES = (
    "torch",
    "numpy",
    "numba",
    "mmengine-lite",
    "scikit-learn",
    "timm",
    "diffusers",
    "transformers",
)
_OVERLAYS = r"((cases|stages)\.\w+\.)*"
# Data may move, since its contents are compared instead.
_DATA_PATHS = re.compile(
    _OVERLAYS + r"(data_root(\.\d+)?|pretrained|model\.pictures\.(folder|root)"
    r"|evaluation\.root|(\w+\.)?(dataset|train|test)\.(datasets\.\d+\.)?(root(\.\d+)?|learned_by))"
)
_MACHINE_SETTINGS = re.compile(
    _OVERLAYS + r"(work_dir|train_dataloader\.(num_workers|persistent_workers|prefetch_factor))"
)
# The data that these give is compared instead.
_READING = re.compile(r".*\.(convert_units|read_marks)")
# These may change on resuming: they affect memory, disk use and logging, but not the result.
_FREE_ON_RESUME = re.compile(
    _OVERLAYS + r"(train_cfg\.(micro_batch_size|max_skipped_steps)|activation_checkpointing"
    r"|compile|cuda_graphs|find_unused_parameters|evaluation\.(interval|monitor_on)"
    r"|default_hooks\.(checkpoint|logger|progress)|log_level|log_processor|visualizer|explain)"
    r"(\..*)?"
)


def record_run(folder: Path, config: Tree, job: Mapping[str, Any] | None = None) -> None:
    """Write the resolved config, the seeds and the versions, unless the run has them already."""
    if not (folder / RECORD).is_file():
        output = next(stage for stage in plan_stages(config, folder) if stage.is_output)
        record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "seeds": config["seeds"] or [config["randomness"]["seed"]],
            "device": default_device().type,
            "precision": precision_name(output.config["amp"]),
            "ranks": get_world_size(),
            "job": job or {},
            "versions": {
                "pcssl": __version__,
                "python": platform.python_version(),
                **{name: version(name) for name in _LIBRARIES},
            },
            "config": to_plain(config),
        }
        write_json(folder / RECORD, record)
    if not (folder / "config.py").is_file():
        write_text(folder / "config.py", as_python(config))


def as_python(config: Tree) -> str:
    """The text of a config file that loads to this config."""
    config = without_unread_parts(config)
    # MMEngine would sort these, but stages run and channels are read in their written order.
    ordered = {
        name: value
        for name, value in config.items()
        if (name in ("cases", "stages") and value) or _has_unsorted_channels(value)
    }
    rest = Config({key: value for key, value in config.items() if key not in ordered})
    lines = [
        f"{name} = {pformat(to_plain(value), sort_dicts=False)}\n"
        for name, value in ordered.items()
    ]
    return rest.pretty_text + "".join(lines)


def _has_unsorted_channels(setting: Any) -> bool:
    return any(
        key.rpartition(".")[2] in ("channels", "averaged") and list(node) != sorted(node)
        for key, node in walk(setting)
        if isinstance(node, Mapping)
    )


def in_recorded_order(config: Tree, recorded: Tree) -> Tree:
    """Each dict's keys in the order that they had in the run, which sets that of its channels."""
    orders = {key: list(node) for key, node in walk(recorded) if isinstance(node, Mapping)}

    def reordered(key: str, node: Any) -> Any:
        if not isinstance(node, Mapping):
            return node
        return {name: node[name] for name in (*orders.get(key, ()), *node) if name in node}

    return map_tree(config, reordered)


def check_resumable(folder: Path, config: Tree, ignored: Collection[str] = ()) -> None:
    """Refuse to continue a run under another config."""
    if not (folder / RECORD).is_file():
        return
    stored = read_record(folder)["config"]
    if TESTED in stored:
        raise PcsslError(f"{folder} holds scores, and no training. Choose another --work-dir.")
    for key, (then, now) in differences(stored, config).items():
        if not (key in ignored or _FREE_ON_RESUME.fullmatch(key) or _READING.fullmatch(key)):
            raise PcsslError(
                f"{folder} was started with {key}={then!r}, not {now!r}. Resume with the same "
                f"options, or by the run's own {folder / 'config.py'} in place of the recipe; or "
                "choose another --work-dir."
            )


def check_ranks_agree(config: Tree) -> None:
    """Refuse ranks with different configs. Each node reads its own file and command line."""
    first, *others = all_gather_object(config)
    for rank, other in enumerate(others, 1):
        if changed := differences(first, other):
            key, (ours, theirs) = next(iter(changed.items()))
            raise PcsslError(
                f"{key} is {ours!r} on rank 0, but {theirs!r} on rank {rank}. Give every node the "
                "same config and options."
            )


def differences(first: Tree, second: Tree) -> dict[str, tuple[Any, Any]]:
    """The settings in which two configs differ, apart from data paths and loader workers."""
    full = (without_unread_parts(merge(default_config(), config)) for config in (first, second))
    one, other = (dict(flatten(to_plain(config))) for config in full)
    pairs = {key: (one.get(key), other.get(key)) for key in sorted(one.keys() | other.keys())}
    return {
        key: pair
        for key, pair in pairs.items()
        if pair[0] != pair[1]
        and not _MACHINE_SETTINGS.fullmatch(key)
        and not (_DATA_PATHS.fullmatch(key) and all(map(_is_path, pair)))
    }


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and not value.startswith("${stages.")
