"""Diffusion models that are conditioned on point tokens."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError
from pcssl.models.teachers import Frozen, loading_pretrained
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator

from .adapter import Adapter
from .latents import PixelLatents, VaeLatents, load_diffusers_model


class Diffusion(nn.Module):
    """Base class of PointSD's diffusion models: a latent space, a UNet and a noise schedule.

    The UNet generates `joint_views` pictures at once, stacked along the channels.
    """

    compiled_methods = ("encode", "denoise", "down_features")

    def __init__(
        self, space: PixelLatents | VaeLatents, scheduler: Any, picture_size: int, joint_views: int
    ) -> None:
        super().__init__()
        if picture_size % space.stride:
            raise PcsslError(
                f"model.pictures.size ({picture_size}) must be a multiple of the latents' stride, "
                f"{space.stride}."
            )
        self.space, self.scheduler, self.joint_views = space, scheduler, joint_views
        side = picture_size // space.stride
        self.latent_shape = (joint_views * space.channels, side, side)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Diffusion":
        """diffusers would move the schedule on first use, which is within a compiled graph."""
        schedule = self.scheduler.alphas_cumprod
        self.scheduler.alphas_cumprod = schedule.to(fn(schedule).device)
        return super()._apply(fn, recurse)

    @property
    def unet(self) -> Any:
        raise NotImplementedError

    @property
    def fingerprint(self) -> str | None:
        return self.space.fingerprint

    def encode(self, pictures: Tensor) -> Tensor:
        return self.space.encode(pictures)

    def latents(self, encoded: Tensor, generator: BatchGenerator) -> Tensor:
        """`[B, V, ...]` encoded pictures to `[B, *latent_shape]`: all views, or one at random."""
        if self.joint_views == 1:
            chosen = generator.integers(0, encoded.shape[1])
            encoded = encoded.take_along_dim(chosen.view(-1, 1, 1, 1, 1), dim=1)
        return self.space.sample(encoded, generator).flatten(1, 2)

    def denoise(
        self, latents: Tensor, noise: Tensor, timesteps: Tensor, tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Noise the latents, and return the UNet's prediction with its training target."""
        noised = self.scheduler.add_noise(latents, noise, timesteps)
        prediction = self.unet(noised, timesteps, tokens).sample
        kind = self.scheduler.config.prediction_type
        if kind == "v_prediction":
            return prediction, self.scheduler.get_velocity(latents, noise, timesteps)
        return prediction, {"epsilon": noise, "sample": latents}[kind]

    def down_features(self, latents: Tensor, noise: Tensor, tokens: Tensor) -> Tensor:
        """`[B, C, H, W]` from the last down block at timestep 0. Nothing after it is run."""
        unet = self.unet
        timesteps = torch.zeros(len(latents), dtype=torch.long, device=latents.device)
        noised = self.scheduler.add_noise(latents, noise, timesteps)
        time = unet.time_embedding(unet.get_time_embed(noised, timesteps))
        hidden = unet.conv_in(noised)
        for block in unet.down_blocks:
            is_conditioned = getattr(block, "has_cross_attention", False)
            condition = {"encoder_hidden_states": tokens} if is_conditioned else {}
            hidden, _ = block(hidden, time, **condition)
        return hidden

    @torch.no_grad()
    def draw(self, tokens: Tensor, noise: Tensor, last_timestep: int, steps: int = 20) -> Tensor:
        """Generate `[B, joint_views, 3, S, S]` in 0 to 1 by DDIM, down to `last_timestep`."""
        from diffusers import DDIMScheduler

        sampler = DDIMScheduler.from_config(
            self.scheduler.config, clip_sample=False, timestep_spacing="trailing"
        )
        sampler.set_timesteps(steps)
        latents = estimate = noise
        for timestep in sampler.timesteps[sampler.timesteps >= last_timestep]:
            latents, estimate = sampler.step(
                self.unet(latents, timestep, tokens).sample, timestep, latents, return_dict=False
            )
        pictures = self.space.decode(estimate.unflatten(1, (self.joint_views, -1)).flatten(0, 1))
        return pictures.clamp(0, 1).unflatten(0, (len(tokens), -1))


@MODELS.register_module()
class StableDiffusion(Diffusion):
    """A pretrained, frozen Stable Diffusion 1.x or 2.x with a trainable adapter.

    Args:
        picture_size: Side of the pictures, in pixels. The task sets it.
        views: Number of views of each cloud. The task sets it; this model generates one at a time.
        name: A hub name or a folder, holding `unet`, `scheduler` and `vae`.
        vae: Another VAE, by hub name or folder.
    """

    capturable = True

    def __init__(
        self,
        picture_size: int,
        views: int,
        name: str = "stable-diffusion-v1-5/stable-diffusion-v1-5",
        vae: str | None = None,
    ) -> None:
        from diffusers import DDPMScheduler, UNet2DConditionModel

        key = "model.teacher.name"
        with loading_pretrained(name, key):
            scheduler = DDPMScheduler.from_pretrained(name, subfolder="scheduler")
        space = (
            VaeLatents(name, key, "vae") if vae is None else VaeLatents(vae, "model.teacher.vae")
        )
        super().__init__(space, scheduler, picture_size, joint_views=1)
        self.frozen: Frozen[Any] = Frozen(
            load_diffusers_model(UNet2DConditionModel, name, key, "unet")
        )
        config = self.unet.config
        needs_more = config.addition_embed_type or config.class_embed_type
        if needs_more or config.in_channels != space.channels:
            raise PcsslError(
                f"The UNet of {name} needs more than latents and a prompt. Set {key} to a Stable "
                "Diffusion 1.x or 2.x."
            )
        self.adapter = Adapter(self.unet)

    @property
    def unet(self) -> Any:
        return self.frozen.network


@MODELS.register_module()
class SmallDiffusion(Diffusion):
    """A small UNet that stage I trains from scratch, with Stable Diffusion's noise schedule.

    Args:
        picture_size: Side of the pictures, in pixels. The task sets it.
        views: Number of views of each cloud, which are generated together. The task sets it.
        widths: Widths of the UNet's levels, each a multiple of 8. All but the first attend to the
            tokens.
        token_width: Width of the point tokens that condition it.
        vae: A VAE's hub name or folder. Without one, the UNet works on grey pixels.
        stride: Without a VAE, each square of this side is folded into the channels (pixel
            unshuffle).
        prediction: What the UNet predicts: `sample`, `epsilon` or `v_prediction`. At high noise
            only the first depends much on the picture, which a short training needs.
    """

    capturable = True

    def __init__(
        self,
        picture_size: int,
        views: int,
        widths: Sequence[int] = (32, 64, 128),
        token_width: int = 64,
        vae: str | None = None,
        stride: int = 4,
        prediction: str = "sample",
    ) -> None:
        from diffusers import DDPMScheduler, UNet2DConditionModel

        if len(widths) < 2 or any(width % 8 for width in widths):
            raise PcsslError(
                f"model.teacher.widths must be two or more multiples of 8, not {list(widths)}."
            )
        if prediction not in ("sample", "epsilon", "v_prediction"):
            raise PcsslError(
                "model.teacher.prediction must be sample, epsilon or v_prediction, not "
                f"{prediction!r}."
            )
        scheduler = DDPMScheduler(1000, 0.00085, 0.012, "scaled_linear", prediction_type=prediction)
        space = PixelLatents(stride) if vae is None else VaeLatents(vae, "model.teacher.vae")
        super().__init__(space, scheduler, picture_size, joint_views=views)
        channels, side, _ = self.latent_shape
        conditioned = len(widths) - 1
        self.network = UNet2DConditionModel(
            sample_size=side,
            in_channels=channels,
            out_channels=channels,
            block_out_channels=tuple(widths),
            down_block_types=("DownBlock2D", *["CrossAttnDownBlock2D"] * conditioned),
            mid_block_type=None,
            up_block_types=(*["CrossAttnUpBlock2D"] * conditioned, "UpBlock2D"),
            layers_per_block=1,
            norm_num_groups=8,
            time_embedding_dim=64,
            cross_attention_dim=token_width,
            attention_head_dim=2,  # which diffusers reads as the number of heads
            use_linear_projection=True,
        )

    @property
    def unet(self) -> Any:
        return self.network
