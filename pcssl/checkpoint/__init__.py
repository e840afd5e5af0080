"""Stored models: the file format, strict loading, and importing published files."""

from .format import Checkpoint, read_tensors, write_tensors
from .published import Importer, import_published
from .weights import load_strictly

__all__ = [
    "Checkpoint",
    "Importer",
    "import_published",
    "load_strictly",
    "read_tensors",
    "write_tensors",
]
