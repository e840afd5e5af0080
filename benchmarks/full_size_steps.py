"""Dry-run the paper's recipe at full size, without Stable Diffusion's UNet or ShapeNet55.

The VAE is the real one. The UNet has v1.5's exact shape and random weights, and procedural shapes
stand in ShapeNet55's layout. Prints the time and the peak memory. Needs 4 GB of temporary disk.
"""

import subprocess
import sys
import time
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from tempfile import TemporaryDirectory

import numpy as np
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel

from pcssl.datasets import ProceduralShapes

VAE = "stabilityai/sd-vae-ft-mse"


def write_teacher(folder: Path) -> None:
    unet = UNet2DConditionModel(sample_size=64, cross_attention_dim=768, attention_head_dim=8)
    unet.save_pretrained(folder / "unet")
    DDPMScheduler(1000, 0.00085, 0.012, "scaled_linear").save_pretrained(folder / "scheduler")


def write_vae(folder: Path) -> None:
    """Of the real one's shape, for timings that need no download."""
    AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    ).save_pretrained(folder / "vae")


def write_shapes(root: Path) -> None:
    for folder in ("ShapeNet-55", "shapenet_pc"):
        (root / folder).mkdir(parents=True)
    for split in ("train", "test"):
        shapes = ProceduralShapes(split=split, train_size=192, test_size=64, num_points=8192)
        names = []
        for sample in (shapes[index] for index in range(len(shapes))):
            names.append(f"{sample.label:08d}-{split}{sample.place}.npy")
            x, y, z = sample.cloud.points.T
            np.save(root / "shapenet_pc" / names[-1], np.stack([x, z, -y], axis=1))
        (root / "ShapeNet-55" / f"{split}.txt").write_text("\n".join(names))


def main() -> None:
    with TemporaryDirectory() as scratch:
        teacher, shapes = Path(scratch, "teacher"), Path(scratch, "shapes")
        write_teacher(teacher)
        write_shapes(shapes)
        command = [sys.executable, "-m", "pcssl", "train", "pointsd/shapenet_sd15", "--dry-run"]
        command += ["--amp", "auto"]
        overrides = [f"model.teacher.name={teacher}", f"model.teacher.vae={VAE}"]
        started = time.monotonic()
        subprocess.run([*command, "--data", str(shapes), "--cfg-options", *overrides], check=True)
    peak = getrusage(RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{time.monotonic() - started:.0f} s, peak memory {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
