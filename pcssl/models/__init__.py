"""Backbones, teachers, heads and losses, and the tasks that join them."""

from . import backbones, heads, losses, tasks, teachers
from .encoder import Encoder

__all__ = ["Encoder", "backbones", "heads", "losses", "tasks", "teachers"]
