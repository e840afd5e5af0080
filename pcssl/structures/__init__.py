"""The values that flow through pcssl."""

from .backbone_output import BackboneOutput, FeatureLevel, Patches
from .point_batch import PointBatch
from .point_cloud import PointCloud

__all__ = ["BackboneOutput", "FeatureLevel", "Patches", "PointBatch", "PointCloud"]
