"""What sits between a backbone's features and a loss."""

from .anchors import AnchorHead
from .base import Head
from .boxes import BoxHead
from .classifier import ClassifierHead
from .decoders import CoarseToFineDecoder, FoldingDecoder
from .local import LocalHead
from .mlp import MLPProjector
from .multi_scale import MultiScaleDecoder
from .parts import PartHead, PartMLPHead, PropagationHead
from .patches import PatchDecoder
from .points import PointHead
from .queries import QueryHead
from .votes import VoteHead
from .words import WordDecoder

__all__ = [
    "AnchorHead",
    "BoxHead",
    "ClassifierHead",
    "CoarseToFineDecoder",
    "FoldingDecoder",
    "Head",
    "LocalHead",
    "MLPProjector",
    "MultiScaleDecoder",
    "PartHead",
    "PartMLPHead",
    "PatchDecoder",
    "PointHead",
    "PropagationHead",
    "QueryHead",
    "VoteHead",
    "WordDecoder",
]
