"""Stored models: the file format, strict loading, and importing published files."""

from .data_info import DataInfo
from .format import Checkpoint
from .importing import PublishedState
from .published import Importer, import_published
from .tensor_files import DamagedError, read_own, read_tensors, write_tensors
from .validation import building_from, damaged
from .weights import load_strictly, weights_fingerprint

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
