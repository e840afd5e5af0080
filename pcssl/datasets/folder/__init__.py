"""A user's own files, one object in each."""

from .dataset import FolderDataset

__all__ = ["FolderDataset"]
