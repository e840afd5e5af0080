"""Pictures that show a cloud's inside too."""

import math

import torch
from torch import Tensor

from pcssl.runtime.devices import autocast, send

from .camera import Camera


def x_ray(
    points: Tensor, camera: Camera, size: int = 64, blur: float = 0.024, mass: float = 0.58
) -> Tensor:
    """`[B, N, 3]` to `[B, 3, size, size]`: the share of parallel light that passes each cloud.

    The picture spans the unit ball about the camera's target. Walls seen edge on are dark lines.

    Args:
        blur: The standard deviation of each point's Gaussian. It is at least half a pixel.
        mass: A cloud's total absorption, whatever its number of points. Spread evenly over an
            area of this size, it lets 1/e of the light pass.
    """
    device, blur = points.device, max(blur, 1 / size)
    axes, target = (send(e, device, torch.float32) for e in (camera.axes()[:2], camera.target))
    pixels = (2 * torch.arange(size, device=device) + 1) / size - 1
    with autocast(device, torch.float32):
        projected = (points.detach().float() - target) @ axes.T
        # Tails are cut short of the denormal numbers, which processors multiply slowly.
        spread = ((projected[..., None] - pixels) / blur).square().clamp(max=60)
        across, down = (-spread / 2).exp().unbind(dim=2)
        density = down.mT @ across * (mass / points.shape[1] / (2 * math.pi * blur**2))
    return (-density).exp()[:, None].repeat(1, 3, 1, 1)
