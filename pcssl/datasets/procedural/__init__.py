"""Generated objects, for runs that need no download."""

from .dataset import ProceduralShapes

__all__ = ["ProceduralShapes"]
