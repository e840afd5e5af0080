"""Whole trainable models."""

from .base import Task, load_task
from .supervised import Classification, PartSegmentation, SupervisedTask

__all__ = ["Classification", "PartSegmentation", "SupervisedTask", "Task", "load_task"]
