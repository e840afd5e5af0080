"""ACT: a frozen image Transformer is prompted to autoencode clouds, and then teaches."""

from .prompting import PromptedDecoder, PromptedDVAE, RandomBlocks
from .task import ACT, FeatureDecoder

__all__ = ["ACT", "FeatureDecoder", "PromptedDVAE", "PromptedDecoder", "RandomBlocks"]
