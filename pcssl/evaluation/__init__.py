"""Scores for frozen features."""

from .collapse import FeatureHealth, feature_health
from .probes import KNNProbe, LinearSVMProbe, Probe
from .protocol import ProbeProtocol, extract_features

__all__ = [
    "FeatureHealth",
    "KNNProbe",
    "LinearSVMProbe",
    "Probe",
    "ProbeProtocol",
    "extract_features",
    "feature_health",
]
