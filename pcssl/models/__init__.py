"""Backbones, teachers, heads and losses, and the tasks that join them."""

from . import adapters, backbones, heads, losses, published_networks, tasks, teachers
from .encoder import Encoder
from .momentum import make_ema, update_ema

__all__ = [
    "Encoder",
    "adapters",
    "backbones",
    "heads",
    "losses",
    "make_ema",
    "published_networks",
    "tasks",
    "teachers",
    "update_ema",
]
