"""Scores for frozen features and for trained heads."""

from .metrics.collapse import FeatureHealth, feature_health
from .probes.classifiers import KNNProbe, LinearSVMProbe, Probe
from .probes.few_shot import FewShotProbe
from .protocols.base import Protocol, Scores, build_protocol
from .protocols.classification import ClassificationProtocol
from .protocols.detection import DetectionProtocol
from .protocols.driving import KITTIProtocol, ONCEProtocol
from .protocols.part_segmentation import HeightBaseline, PartSegmentationProtocol
from .protocols.point_probing import PointProbeProtocol
from .protocols.probing import ProbeProtocol, extract_features
from .protocols.segmentation import InstanceProtocol, SegmentationProtocol
from .protocols.supervised import SupervisedProtocol

__all__ = [
    "ClassificationProtocol",
    "DetectionProtocol",
    "FeatureHealth",
    "FewShotProbe",
    "HeightBaseline",
    "InstanceProtocol",
    "KITTIProtocol",
    "KNNProbe",
    "LinearSVMProbe",
    "ONCEProtocol",
    "PartSegmentationProtocol",
    "PointProbeProtocol",
    "Probe",
    "ProbeProtocol",
    "Protocol",
    "Scores",
    "SegmentationProtocol",
    "SupervisedProtocol",
    "build_protocol",
    "extract_features",
    "feature_health",
]
