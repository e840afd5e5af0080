"""The window and the inputs that a recipe for scans leaves to the data and to a checkpoint."""

from collections.abc import Callable, Mapping
from typing import Any

from pcssl.errors import PcsslError, suggest
from pcssl.ops.terrain.features import LOCAL_WIDTH
from pcssl.runtime.progress import logger

from ..auto import ConfigRequest
from ..transforms import GroundWindow, Preprocessing
from ..transforms.ground_window import HEIGHT, HEIGHT_WIDTH, SURFACE

_USUAL = ("intensity", "return_number", "number_of_returns", "color")
_AVERAGED = ("intensity", "number_of_returns", "color")


def resolve_inputs(request: ConfigRequest, shared: Callable[[], Mapping[str, int]]) -> None:
    """Give the backbone of a `GroundWindow` its channels. `shared` gives the fields to use."""
    config, checkpoint = request.config, request.checkpoint
    if len(config["preprocessing"] or ()) != 1:
        return
    window = dict(config["preprocessing"][0])
    config["preprocessing"] = [window]
    if window.get("type") == "SceneWindow" and checkpoint is not None:
        if isinstance(Preprocessing(checkpoint.preprocessing).window, GroundWindow):
            # Its backbone reads heights and ranks, and this task may need the true z.
            window |= {"type": "GroundWindow", "flatten": False, "features": False}
            _follow_surface(window, checkpoint.channels)
        return
    if window.get("type") != "GroundWindow":
        return
    backbone, wanted = config["model"]["backbone"], config["auto"].get("channels")
    if checkpoint is None:
        channels = _chosen(shared(), wanted) | (backbone.get("channels") or {})
        surface = {SURFACE: LOCAL_WIDTH} if window.get("surface") else {}
        backbone["channels"] = channels = {HEIGHT: HEIGHT_WIDTH, **surface, **channels}
    elif wanted is None:
        channels = checkpoint.channels
    else:
        raise PcsslError(f"auto.channels is fixed by {request.source}. Leave it out.")
    _follow_surface(window, channels)
    averaged = {name: width for name, width in channels.items() if name in _AVERAGED}
    window.setdefault("averaged", averaged)
    logger.info(f"Inputs: {', '.join(['coordinates', *channels])}")


def _follow_surface(window: dict[str, Any], channels: Mapping[str, int]) -> None:
    if SURFACE in channels or "surface" in window:
        window["surface"] = SURFACE in channels


def _chosen(shared: Mapping[str, int], wanted: list[str] | None) -> dict[str, int]:
    names = [name for name in _USUAL if name in shared] if wanted is None else wanted
    if missing := [name for name in names if name not in shared]:
        raise PcsslError(
            f"auto.channels names {missing[0]!r}, which a scan lacks, or which never varies. "
            f"{suggest(missing[0], shared)} Add any other field by model.backbone.channels."
        )
    return {name: shared[name] for name in names}
