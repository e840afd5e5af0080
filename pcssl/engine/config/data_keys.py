"""The keys `scans` and `scenes` of the first release, and a list in the place of `dataset`."""

from collections.abc import Mapping
from typing import Any

from pcssl.errors import PcsslError

from .tree import Tree, flatten


def with_current_data_keys(config: Tree, overrides: Mapping[str, Any]) -> Tree:
    """Drop the old keys from the `config.py` of a stored run, and refuse any other use of them."""
    # A run's folder has the preprocessing and the voxel size that those keys stood for.
    is_resolved = config.get("preprocessing") and config.get("voxel_size", True)
    for old in ("scans", "scenes"):
        stored = config.pop(old, None)
        keys = [key for key in overrides if key.partition(".")[0] == old]
        if stored is not None and not is_resolved:
            keys += [key for key, _ in flatten({old: stored})]
        if keys:
            raise PcsslError(
                f"The config key {old} is called auto. Write auto{keys[0].removeprefix(old)} in "
                f"place of {keys[0]}."
            )
    if isinstance(config.get("dataset"), list | tuple):
        from pcssl.datasets.concat import joined_config

        config["dataset"] = joined_config(config["dataset"])
    return config
