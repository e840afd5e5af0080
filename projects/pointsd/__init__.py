"""PointSD: a point-cloud encoder taught by a text-to-image diffusion model."""

from . import panels
from .diffusion import SmallDiffusion, StableDiffusion
from .mixing import Mixing
from .patch_targets import PatchProjector
from .projectors import AlignmentProjector, TokenProjector
from .schedule import WarmupCosineLR
from .smoothing import NeighborSmoothing
from .stage1 import PointToImage
from .stage2 import FeatureAlignment
from .targets import StageOneTeacher
from .whitening import Whitening

__all__ = [
    "AlignmentProjector",
    "FeatureAlignment",
    "Mixing",
    "NeighborSmoothing",
    "PatchProjector",
    "PointToImage",
    "SmallDiffusion",
    "StableDiffusion",
    "StageOneTeacher",
    "TokenProjector",
    "WarmupCosineLR",
    "Whitening",
    "panels",
]
