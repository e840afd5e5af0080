"""Stored models: the file format, strict loading, and importing published files."""

from typing import TYPE_CHECKING

from pcssl.lazy import lazy_names

if TYPE_CHECKING:
    from .data_info import DataInfo
    from .format import Checkpoint
    from .importing import PublishedState
    from .published import Importer, import_published
    from .tensor_files import DamagedError, read_own, read_tensors, write_tensors
    from .validation import building_from, damaged
    from .weights import load_strictly, weights_fingerprint
else:
    __getattr__, __dir__ = lazy_names(__name__)

__all__ = [
    "Checkpoint",
    "DamagedError",
    "DataInfo",
    "Importer",
    "PublishedState",
    "building_from",
    "damaged",
    "import_published",
    "load_strictly",
    "read_own",
    "read_tensors",
    "weights_fingerprint",
    "write_tensors",
]
