"""Generated objects, for runs that need no download."""

from .dataset import ProceduralShapes
from .rooms import ProceduralRooms

__all__ = ["ProceduralRooms", "ProceduralShapes"]
