"""A user's own files: objects, scans with point labels, and scans with boxes.

All three pass through one pipeline: `catalog` lists the files, `parsing` caches them, `labels`
reads their labels, `index` joins these, `splitting` holds some out, and `learned` recognises them
in a checkpoint.
"""

from .boxes import BoxFolder
from .objects import FolderDataset
from .scenes import SceneFolder

__all__ = ["BoxFolder", "FolderDataset", "SceneFolder"]
