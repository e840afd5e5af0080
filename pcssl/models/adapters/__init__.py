"""Tuning few weights: small layers that are added to a frozen backbone."""

from .base import Adapter, attach_adapter
from .lora import LoRA
from .point_gst import PointGST

__all__ = ["Adapter", "LoRA", "PointGST", "attach_adapter"]
