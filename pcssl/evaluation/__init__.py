"""Scores for frozen features and for trained heads."""

from typing import TYPE_CHECKING

from pcssl.lazy import lazy_names

if TYPE_CHECKING:
    from .metrics.base import Evaluator, Metric
    from .metrics.classification import TopKAccuracy
    from .metrics.collapse import FeatureHealth, feature_health
    from .metrics.direction import ScoreKind
    from .probes.classifiers import KNNProbe, LinearSVMProbe, Probe
    from .probes.few_shot import FewShotProbe
    from .protocols.base import Protocol, Scores, build_protocol, score_kinds
    from .protocols.classification import ClassificationProtocol
    from .protocols.detection import DetectionProtocol
    from .protocols.driving import KITTIProtocol, ONCEProtocol
    from .protocols.modelnet_c import ModelNetCProtocol
    from .protocols.part_segmentation import HeightBaseline, PartSegmentationProtocol
    from .protocols.point_probing import PointProbeProtocol
    from .protocols.probing import ProbeProtocol, extract_features
    from .protocols.regression import RegressionProtocol
    from .protocols.segmentation import InstanceProtocol, SegmentationProtocol
    from .protocols.supervised import SupervisedProtocol, predict_clouds
else:
    __getattr__, __dir__ = lazy_names(__name__)

__all__ = [
    "ClassificationProtocol",
    "DetectionProtocol",
    "Evaluator",
    "FeatureHealth",
    "FewShotProbe",
    "HeightBaseline",
    "InstanceProtocol",
    "KITTIProtocol",
    "KNNProbe",
    "LinearSVMProbe",
    "Metric",
    "ModelNetCProtocol",
    "ONCEProtocol",
    "PartSegmentationProtocol",
    "PointProbeProtocol",
    "Probe",
    "ProbeProtocol",
    "Protocol",
    "RegressionProtocol",
    "ScoreKind",
    "Scores",
    "SegmentationProtocol",
    "SupervisedProtocol",
    "TopKAccuracy",
    "build_protocol",
    "extract_features",
    "feature_health",
    "predict_clouds",
    "score_kinds",
]
