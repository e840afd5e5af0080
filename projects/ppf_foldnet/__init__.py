"""PPF-FoldNet: rotation-invariant local descriptors, from autoencoding point pair features."""

from . import panels
from .encoder import PairFeatureNet
from .matching import MatchingProtocol
from .task import PPFFoldNet

__all__ = ["MatchingProtocol", "PPFFoldNet", "PairFeatureNet", "panels"]
