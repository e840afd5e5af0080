"""Latent-GAN: an autoencoder, and then a GAN that generates codes for its decoder."""

from .autoencoder import PointAutoencoder, PointDecoder
from .gan import LatentGAN
from .scoring import GenerationProtocol

__all__ = ["GenerationProtocol", "LatentGAN", "PointAutoencoder", "PointDecoder"]
