"""The spaces in which pictures are diffused."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.models.teachers import Frozen, loading_pretrained
from pcssl.models.teachers.frozen import require_all_weights
from pcssl.runtime.cache import fingerprint
from pcssl.runtime.randomness import BatchGenerator

from .convolutions import speed_up_convolutions


class PixelLatents(nn.Module):
    """Grey pixels from -1 to 1, each square of side `stride` folded into the channels."""

    fingerprint = None  # encoding costs less than a cache would

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride, self.channels = stride, stride**2

    def encode(self, pictures: Tensor) -> Tensor:
        return functional.pixel_unshuffle(pictures.mean(dim=1, keepdim=True) * 2 - 1, self.stride)

    def sample(self, encoded: Tensor, generator: BatchGenerator) -> Tensor:
        return encoded

    def decode(self, latents: Tensor) -> Tensor:
        return ((functional.pixel_shuffle(latents, self.stride) + 1) / 2).expand(-1, 3, -1, -1)


class VaeLatents(nn.Module):
    """The latents of a frozen diffusers `AutoencoderKL`, whose `name` is set at config `key`."""

    def __init__(self, name: str, key: str, subfolder: str | None = None) -> None:
        from diffusers import AutoencoderKL

        super().__init__()
        vae = load_diffusers_model(AutoencoderKL, name, key, subfolder)
        speed_up_convolutions(vae.encoder)
        self.vae: Frozen[Any] = Frozen(vae)
        self.stride = 2 ** (len(vae.config.block_out_channels) - 1)
        self.channels, self.scale = vae.config.latent_channels, vae.config.scaling_factor

    @property
    def fingerprint(self) -> str:
        settings = sorted(
            item for item in self.vae.network.config.items() if not item[0].startswith("_")
        )
        return fingerprint("VaeLatents", str(settings), self.vae.fingerprint)

    @torch.no_grad()
    def encode(self, pictures: Tensor) -> Tensor:
        """`[n, 2C, h, w]`: the posterior's means and standard deviations, along the channels."""
        posterior = self.vae.network.encode(pictures * 2 - 1).latent_dist
        return torch.cat([posterior.mean, posterior.std], dim=1).float()

    def sample(self, encoded: Tensor, generator: BatchGenerator) -> Tensor:
        mean, deviation = encoded.chunk(2, dim=-3)
        return (mean + deviation * generator.normal(*mean.shape[1:])) * self.scale

    def decode(self, latents: Tensor) -> Tensor:
        return (self.vae.network.decode(latents / self.scale).sample + 1) / 2


def load_diffusers_model(cls: Any, name: str, key: str, subfolder: str | None) -> Any:
    with loading_pretrained(name, key):
        model, info = cls.from_pretrained(name, subfolder=subfolder, output_loading_info=True)
        require_all_weights(info)
    return model
