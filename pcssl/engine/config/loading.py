"""Finding a config, loading it with its overrides, and refusing keys that nothing reads."""

import ast
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine.utils import import_modules_from_strings

from pcssl import CONFIGS_DIR
from pcssl.errors import PcsslError, first_line, require_choice, suggest
from pcssl.settings import hint_for_key

from .data_keys import with_current_data_keys
from .overrides import apply_overrides
from .schema import check_overlays, check_schema, drop_harmless_keys
from .tree import (
    REQUIRED,
    Tree,
    default_config,
    flatten,
    layers,
    merge,
    read_config,
    resolve,
    settings,
    views,
    without_variables,
)

_WHOLE_RUN = (
    "work_dir",
    "seeds",
    "folds",
    "cases",
    "keep_repeats",
    "custom_imports",
    "by_device",
    "auto",
    "budget",
    "explain",
    "log_level",
)
_LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
_WHOLE_TRIAL = ("stages", "output_stage")


def find_config(name: str | Path) -> Path:
    """A path, or the name of a shipped recipe such as `pointsd/quickstart`."""
    for path in (Path(name), CONFIGS_DIR / name, CONFIGS_DIR / f"{name}.py"):
        if path.is_file():
            return path
    shipped = [f"{path.parent.name}/{path.stem}" for path in CONFIGS_DIR.glob("[!_]*/[!_]*.py")]
    raise PcsslError(
        f"{name} is neither a config file nor a shipped recipe. {suggest(str(name), shipped)}"
    )


def load_config(path: Path, overrides: Mapping[str, Any], quietly: bool = False) -> Tree:
    """The config over the default runtime, with dotted `overrides` applied."""
    return complete_config(path, *read_config(path), overrides, quietly)


def check_config(name: str | Path, overrides: Mapping[str, Any]) -> None:
    """Raise a fault that the config has on any device, without the wait for torch."""
    path, faults = find_config(name), []
    written, source = read_config(path)
    for device in ("cpu", "cuda"):
        try:
            complete_config(path, written, source, overrides, quietly=True, device=device)
        except PcsslError as error:
            faults.append(error)
        else:
            return
    if str(faults[0]) == str(faults[1]):
        raise faults[0]


def complete_config(
    path: Path,
    written: Tree,
    source: str,
    overrides: Mapping[str, Any],
    quietly: bool = False,
    device: str | None = None,
) -> Tree:
    """`load_config` for a file that is read already: `written, source = read_config(path)`."""
    if device is None:
        from pcssl.runtime.devices import default_device

        device = default_device().type
    config = merge(default_config(), with_current_data_keys(deepcopy(written), overrides))
    check_overlays(config)
    apply_overrides(config, overrides, device, quietly)
    drop_harmless_keys(config)
    for prefix, layer in layers(config).items():
        if prefix:
            _refuse_misplaced(layer, prefix)
        check_schema(layer, prefix)
    _check_keys(config, source, path)
    if config["custom_imports"]:
        _import_custom_modules(config["custom_imports"])
    if config["by_device"] is not None:
        values = {"device": config["by_device"].get(device)}
        config = resolve(config | {"by_device": None}, values, "device.")
    require_choice("log_level", config["log_level"], _LOG_LEVELS)
    for view in views(config):
        if missing := [key for key in REQUIRED if view.get(key) is None]:
            raise PcsslError(f"{path} does not set {missing[0]}. Add it, or a _base_ that has it.")
    return without_variables(config)


def _refuse_misplaced(overlay: Tree, prefix: str) -> None:
    """`prefix` is the overlay's place in the config, such as "cases.small.stages.stage1."."""
    fixed = _WHOLE_RUN + _WHOLE_TRIAL if prefix.split(".")[-3] == "stages" else _WHOLE_RUN
    if misplaced := sorted({*overlay, *dict(flatten(overlay))} & {*fixed, "randomness.seed"}):
        raise PcsslError(f"{prefix}{misplaced[0]} concerns the whole run. Set it at the top level.")


def _check_keys(config: Tree, source: str, path: Path) -> None:
    """A top-level key must be a setting, or a variable that the config or one of its bases uses."""
    values = " ".join(value for _, value in flatten(config) if isinstance(value, str))
    references = set(re.findall(r"\$\{([\w.]+)\}", f"{source} {values}"))
    variables = {reference.partition(".")[0] for reference in references}
    used = _names_read(source)

    def check_parts(name: str, node: Any, shown: str) -> None:
        if name in references or not isinstance(node, Mapping):
            return
        known = {key.split(".")[1] for key in references if key.startswith(f"{name}.")}
        if unread := [key for key in node if key not in known]:
            raise PcsslError(
                f"{path} sets {shown}.{unread[0]}, which nothing reads. "
                f"{hint_for_key(unread[0], known)}"
            )

    for prefix, overlay in layers(config).items():
        for key in sorted(overlay.keys() - settings() - {"_delete_"}):
            if key in variables:
                check_parts(key, overlay[key], prefix + key)
            elif prefix or not (key in used or key.startswith("_")):
                hint = hint_for_key(key, settings() | variables & config.keys())
                raise PcsslError(f"{path} sets {prefix}{key}, which nothing reads. {hint}")
    for device, device_values in (config["by_device"] or {}).items():
        if device not in ("cpu", "cuda"):
            raise PcsslError(f"by_device has no device {device!r}. Choose from: cpu, cuda.")
        check_parts("device", device_values, f"by_device.{device}")


def source_files(source: str) -> list[tuple[Path, str]]:
    """Each file of a config with its text, the bases first.

    Args:
        source: MMEngine's text of a config, in which each file stands under a line with its path.
    """
    _, *pieces = re.split(r"(?m)^((?:/|\w:\\|\\\\).*\.(?:py|json|ya?ml))$", source)
    return list(zip(map(Path, pieces[::2]), pieces[1::2], strict=True))


def parse_config(text: str) -> ast.Module:
    """The syntax tree of a Python config, in which `{{$VARIABLE}}` would be an error."""
    return ast.parse(re.sub(r"\{\{\s*\$.*?\}\}", "0", text))


def _names_read(source: str) -> set[str]:
    """The Python variables that are read once they have their last value."""
    used: set[str] = set()
    for path, text in source_files(source):
        if path.suffix != ".py":
            continue
        nodes = list(ast.walk(parse_config(text)))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        used |= {"".join(name) for name in re.findall(r"""_base_(?:\.(\w+)|\[["'](\w+))""", text)}
        used -= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        used |= {name.id for name in names if isinstance(name.ctx, ast.Load)}
    return used


def _import_custom_modules(settings: Any) -> None:
    """MMEngine imports these as it reads the file, but an override may have added more."""
    try:
        import_modules_from_strings(**settings)
    except (ImportError, TypeError, ValueError) as error:
        raise PcsslError(
            f"custom_imports={settings!r} failed ({first_line(error)}). Set it to "
            "dict(imports=[...]), with modules that are installed or on PYTHONPATH."
        ) from error
