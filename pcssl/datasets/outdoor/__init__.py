"""The benchmarks of outdoor LiDAR whose labels belong to points."""

from .paris_lille_3d import ParisLille3D
from .semantic3d import Semantic3D
from .semantickitti import SemanticKITTI

__all__ = ["ParisLille3D", "Semantic3D", "SemanticKITTI"]
