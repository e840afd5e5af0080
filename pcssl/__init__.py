"""Self-supervised learning on point clouds."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.7.0"

# An installed package holds projects/ and configs/; a checkout keeps them one level up.
_home = Path(__file__).resolve().parent
if not (_home / "projects").is_dir():
    _home = _home.parent
    __path__.append(str(_home))
PROJECTS_DIR = _home / "projects"
CONFIGS_DIR = _home / "configs"
# A config anywhere inherits a shipped one through "{{$PCSSL_CONFIGS:}}", whoever loads it.
os.environ.setdefault("PCSSL_CONFIGS", CONFIGS_DIR.as_posix())

_SUBPACKAGES = ("apis", "datasets", "evaluation", "io", "models", "ops", "structures")


def __getattr__(name: str) -> Any:
    if name == "load_encoder":
        return import_module("pcssl.apis.inference.encoder").load_encoder
    if name == "load_config":
        return import_module("pcssl.apis.runs.config").load_config
    if name in _SUBPACKAGES:
        return import_module(f"pcssl.{name}")
    raise AttributeError(f"module 'pcssl' has no attribute {name!r}")
