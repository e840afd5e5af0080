"""The second stage: a Wasserstein GAN with a gradient penalty, on the first stage's codes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint, load_strictly, weights_fingerprint
from pcssl.datasets import PointDataset, ordered_batches
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.models.heads.decoders import plain_mlp
from pcssl.models.initialization import init_linear_layers
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.collectives import gather_shards
from pcssl.runtime.devices import autocast, default_device, send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch

from .autoencoder import PointDecoder


@MODELS.register_module()
class LatentGAN(Task):
    """A WGAN-GP on the latent codes of a frozen autoencoder, which its checkpoint also holds.

    Args:
        head: Config of the autoencoder's `PointDecoder`.
        autoencoder: Path of the first stage's checkpoint.
        noise_width: Width of the generator's input.
        generator_widths, critic_widths: Hidden widths of the two MLPs.
        penalty: Weight of the gradient penalty, which is logged as `slope_loss`.
        noise_std: Standard deviation of the generator's input.
        init: Initialisation of the generator and the critic, by the names that `PointNet` takes.
    """

    optimizers: ClassVar = {"critic": ("critic",), "generator": ("generator",)}
    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        head: Mapping[str, Any],
        autoencoder: str,
        noise_width: int = 128,
        generator_widths: Sequence[int] = (128,),
        critic_widths: Sequence[int] = (256, 512),
        penalty: float = 10.0,
        noise_std: float = 1.0,
        init: str | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        self.head, self.autoencoder = self.build_head(head, PointDecoder), autoencoder
        self.requires_grad_(False)
        width, self.noise_width, self.penalty = self.head.code_width, noise_width, penalty
        self.generator = plain_mlp((noise_width, *generator_widths, width))
        self.critic = plain_mlp((width, *critic_widths, 1))
        self.noise_std = noise_std
        init_linear_layers(self.generator, init)
        init_linear_layers(self.critic, init)
        # The GAN works on standardised codes.
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def sources(self, dataset: PointDataset) -> dict[str, str]:
        return {"autoencoder": weights_fingerprint(Checkpoint.load(self.autoencoder).state_dict)}

    @torch.no_grad()
    def prepare(self, dataset: PointDataset) -> None:
        stored, device = Checkpoint.load(self.autoencoder), default_device()
        for name in ("backbone", "head"):
            load_strictly(self.get_submodule(name), stored.part(name), self.autoencoder)
        local_codes = []
        with autocast(device, torch.float32):
            for batch in ordered_batches(dataset, "codes"):
                pooled = self.backbone.frozen_features(from_z_up(batch.to(device), self.up_axis))
                local_codes.append(self.head.narrow(pooled).cpu())
        codes = torch.cat(gather_shards(local_codes)).to(device)
        self.mean.copy_(codes.mean(dim=0))
        self.deviation.copy_(codes.std(dim=0, correction=0).clamp(min=1e-6))
        self.codes = (codes - self.mean) / self.deviation

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        with autocast(batch.coords.device, torch.float32):
            fake = self.generator(self.noise_std * generator.normal(self.noise_width))
            if self.turn == "generator":
                return {"loss": -self.critic(fake).mean()}
            real = self.codes[send(batch.indices, fake.device)]
            with torch.enable_grad():
                interpolated = real.lerp(fake.detach(), generator.uniform(0, 1, 1)).requires_grad_()
                score = self.critic(interpolated).sum()
                (gradients,) = torch.autograd.grad(score, interpolated, create_graph=True)
            return {
                "distance_loss": self.critic(fake.detach()).mean() - self.critic(real).mean(),
                "slope_loss": self.penalty * (gradients.norm(dim=1) - 1).square().mean(),
            }

    def generate(self, noise: Tensor) -> Tensor:
        """Generate clouds in the backbone's frame from `[B, noise_width]` standard normals."""
        return self.head.decode(self.mean + self.deviation * self.generator(self.noise_std * noise))

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        noise = generator.normal(2, self.noise_width)
        path = noise[0, 0].lerp(noise[-1, 0], torch.linspace(0, 1, len(view))[:, None])
        rows = {"drawn": Sketch(self.generate(noise[:, 0]), titles=[""] * len(view))}
        rows["first to last"] = Sketch(self.generate(path))
        return Illustration("New clouds", "From random noise, and along a line through it.", rows)
