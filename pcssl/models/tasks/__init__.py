"""Whole trainable models."""

from .base import Task

__all__ = ["Task"]
