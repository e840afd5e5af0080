"""Estimate communication against compute for pointsd/shapenet_sd15. Needs no GPU and no download.

The operations and the gradients' bytes are counted on networks of the real shapes, without weights.
The rates below are assumptions.
"""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel
from pcssl.projects.pointsd.adapter import Adapter
from pcssl.projects.pointsd.diffusion import Diffusion
from tabulate import tabulate
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from pcssl.engine.config.loading import find_config, load_config
from pcssl.engine.plan.stages import plan_stages
from pcssl.registry import MODELS
from pcssl.structures import Patches

FLOPS = 100e12  # sustained by one GPU
BYTES_PER_SECOND = {8: 200e9, 64: 25e9}  # within a node; between nodes
LAYOUTS = [(8, 64), (8, 512), (64, 512), (64, 4096)]  # GPUs, batch
CLOUDS = 2


def count(work: Callable[[], Tensor], backward: bool) -> float:
    """Operations for one cloud."""
    with FlopCounterMode(display=False) as counter, torch.set_grad_enabled(backward):
        result = work()
        if backward:
            result.sum().backward()
    return counter.get_total_flops() / CLOUDS


def stages() -> dict[str, tuple[float, int]]:
    """For each stage: the operations for one cloud, and the bytes of its float32 gradients."""
    config = load_config(find_config("pointsd/shapenet_sd15"), {})
    first, second = (stage.config["model"] for stage in plan_stages(config, Path()))
    size, scheduler = first["pictures"]["size"], DDPMScheduler()
    with torch.device("meta"):
        backbone = MODELS.build(first["backbone"])
        unet = UNet2DConditionModel(cross_attention_dim=768).requires_grad_(False)
        vae = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        )
        adapter, width = Adapter(unet), backbone.pooled_width
        tokens = MODELS.build({**first["head"], "in_width": width, "out_width": 768})
        aligner = MODELS.build({**second["head"], "in_width": width, "out_width": 1280})
        centers = torch.empty(CLOUDS, backbone.num_patches, 3)
        patches = Patches(centers, torch.empty(*centers.shape[:2], backbone.patch_size, 3))
        pictures, latents = (
            torch.empty(CLOUDS, *s) for s in ((3, size, size), (4, *[size // 8] * 2))
        )

    def features() -> Tensor:
        return backbone.forward_patches(patches).pooled

    def gradient_bytes(*parts: nn.Module) -> int:
        return sum(weight.nbytes for part in parts for weight in part.parameters())

    teacher: Any = SimpleNamespace(unet=unet, scheduler=scheduler)
    # Only mixed pictures pass the VAE during training.
    mixed = first["mixing"]["probability"] * count(lambda: vae.encoder(pictures), False)
    drawing = count(lambda: unet(latents, 0, tokens(features())).sample, True)
    target = count(
        lambda: Diffusion.down_features(teacher, latents, latents, tokens(features())), False
    )
    learning = count(lambda: aligner(features()), True)
    return {
        "I": (mixed + drawing, gradient_bytes(backbone, tokens, adapter)),
        "II": (mixed + target + learning, gradient_bytes(backbone, aligner)),
    }


def main() -> None:
    rows = []
    for name, (operations, gradients) in stages().items():
        print(
            f"Stage {name}: {operations / 1e9:.1f} GFLOP a cloud, {gradients / 1e6:.0f} MB a step"
        )
        for gpus, batch in LAYOUTS:
            compute = operations * batch / gpus / FLOPS
            exchange = 2 * (gpus - 1) / gpus * gradients / BYTES_PER_SECOND[gpus]  # in a ring
            rows.append([name, gpus, batch, 1e3 * compute, 1e3 * exchange, exchange / compute])
    headers = ["Stage", "GPUs", "Batch", "Compute, ms", "All-reduce, ms", "Ratio"]
    print(tabulate(rows, headers, "pipe", floatfmt=[""] * 3 + [".1f", ".1f", ".2f"]))


if __name__ == "__main__":
    main()
