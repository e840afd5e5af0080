"""Generated objects and scenes, for runs that need no download."""

from .dataset import ProceduralShapes
from .everyday import EverydayShapes
from .rooms import ProceduralRoomBoxes, ProceduralRooms
from .sweeps import ProceduralSweeps

__all__ = [
    "EverydayShapes",
    "ProceduralRoomBoxes",
    "ProceduralRooms",
    "ProceduralShapes",
    "ProceduralSweeps",
]
