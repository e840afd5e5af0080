"""Replacing `amp="auto"` by the actual precision, so that the run records it."""

from copy import deepcopy

from pcssl.runtime.collectives import on_main
from pcssl.runtime.devices import default_device, resolve_amp

from .tree import Tree, layers


def with_real_precision(config: Tree, started_with: Tree | None = None) -> Tree:
    """The config with each `amp="auto"` set to the fastest precision of rank 0's hardware.

    Args:
        started_with: The config of the run that is resumed, which keeps its precision.
    """
    config, earlier = deepcopy(config), layers(started_with or {})
    fastest = on_main(lambda: resolve_amp("auto", default_device()))
    for prefix, layer in layers(config).items():
        if layer.get("amp") == "auto":
            amp = earlier.get(prefix, {}).get("amp", "auto")
            layer["amp"] = fastest if amp == "auto" else amp
    return config
