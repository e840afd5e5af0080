"""Refusing a checkpoint that was edited into something that pcssl never writes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcssl.errors import PcsslError, first_line
from pcssl.settings import fits
from pcssl.settings.trees import walk

from .data_info import DataInfo
from .local_paths import refuse_placeholder

_FIELDS: dict[str, Any] = {
    "model": Mapping,
    "state_dict": Mapping,
    "preprocessing": Sequence[Mapping],
    "up_axis": str,
    "channels": Mapping,
    "classes": Sequence[str],
    "origin": Mapping,
    "init_seed": int,
    "imports": Sequence[str],
    "pcssl_version": str,
}
_COUNTS = ("count", "num_heads", "num_patches", "patch_size")
# Of a row of `origin.learned`.
_PROFILE_WIDTH = 53


def damaged(source: str | Path, fault: str) -> PcsslError:
    return PcsslError(
        f"{source} was edited or damaged: {fault}. Copy it again from its run folder."
    )


def check_contents(contents: Mapping[str, Any], source: str | Path) -> None:
    """Refuse a missing field, or one that holds the wrong kind of value."""
    if missing := [name for name in _FIELDS if name not in contents]:
        raise damaged(source, f"it lacks {', '.join(missing)}")
    invalid = next(_invalid_keys(contents), None)
    if invalid is not None:
        raise damaged(source, f"its {invalid} is not valid")


@contextmanager
def building_from(source: str | Path) -> Iterator[None]:
    """Name the checkpoint in any failure to build what its config describes."""
    try:
        yield
    except PcsslError as error:
        refuse_placeholder(str(error), source)
        if str(source) in str(error):
            raise
        raise PcsslError(f"{source} cannot be loaded: {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # constructors raise most kinds of error on senseless settings
        fault = f"{type(error).__name__}: {first_line(error)}"
        raise PcsslError(
            f"{source} cannot be loaded ({fault}). If it was edited, copy it again from its run "
            "folder."
        ) from error


def _invalid_keys(contents: Mapping[str, Any]) -> Iterator[str]:
    """Take only the first: each check relies on those before it."""
    yield from (name for name, kind in _FIELDS.items() if not fits(contents[name], kind))
    if contents["up_axis"] not in ("y", "z"):
        yield "up_axis"
    if not 0 <= contents["init_seed"] < 2**64:
        yield "init_seed"
    if not fits(contents["model"].get("backbone"), Mapping):
        yield "model.backbone"
    if not fits(contents["model"].get("type", ""), str):
        yield "model.type"
    for part in ("model", "preprocessing"):
        yield from (key for key, node in walk(contents[part], f"{part}.") if _is_invalid(key, node))
    for name, width in contents["channels"].items():
        if not (isinstance(name, str) and fits(width, int) and width > 0):
            yield f"channels.{name}"
    for name, tensor in contents["state_dict"].items():
        if not (isinstance(name, str) and _is_plain(tensor)):
            yield f"state_dict.{name}"
        if name.endswith(("weight", "bias")) and tensor.isinf().any():  # a mask may be infinite
            yield f"state_dict.{name}"
    yield from (f"origin.{key}" for key in _invalid_origin(contents["origin"]))
    classes = contents["classes"]
    if classes and len(contents["origin"].get("codes", classes)) != len(classes):
        yield "number of classes or of origin.codes"


def _is_invalid(key: str, value: Any) -> bool:
    """NaN, and counts that a constructor would accept only to fail on the first cloud."""
    is_nan = isinstance(value, float) and math.isnan(value)
    return is_nan or (key.rpartition(".")[2] in _COUNTS and isinstance(value, int) and value < 1)


def _invalid_origin(origin: Mapping[str, Any]) -> Iterator[str]:
    kinds = DataInfo.__annotations__
    yield from (key for key in origin if not fits(origin[key], kinds.get(key, Any)))
    if origin.get("up_axis") not in (None, "y", "z"):
        yield "up_axis"
    if (codes := origin.get("codes", ())) is None or not all(0 <= code < 2**63 for code in codes):
        yield "codes"
    if (units := origin.get("units")) is not None and not (
        len(units) == 2 and all(0 < size < math.inf for size in units)
    ):
        yield "units"
    for key in ("spacing", "max_spacing", "height"):
        if not 0 <= (origin.get(key) or 0) < math.inf:
            yield key
    if not all((origin.get("classes") or {}).values()):
        yield "classes"
    if not all(0 <= share <= 1 for share in origin.get("learned_scans", {}).values()):
        yield "learned_scans"
    if "learned" in origin:
        learned = origin["learned"]
        if not (_is_plain(learned) and learned.shape[1:] == (_PROFILE_WIDTH,)):
            yield "learned"
    for key in ("learned_sketches", "pretrained_sketches"):
        sketches = origin.get(key, torch.zeros(0, 0, dtype=torch.uint8))
        if not (_is_plain(sketches) and sketches.ndim == 2 and sketches.dtype == torch.uint8):
            yield key


def _is_plain(tensor: Any) -> bool:
    """Whether it is a dense tensor of real numbers, without NaN."""
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_meta:
        return False
    return not (tensor.is_complex() or tensor.is_quantized or tensor.isnan().any())
