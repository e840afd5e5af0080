"""Small tasks and clouds, for the tests of what each method computes."""

import torch
from support import SMALL_BACKBONE

from pcssl.models.backbones import build_backbone
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


def build(kind, head=None, **settings):
    torch.manual_seed(0)
    given = dict(type=kind, backbone=SMALL_BACKBONE) | ({"head": head} if head else {})
    return MODELS.build(given | settings).eval()


def shaken(config):
    """In eval mode, with no weight or statistic at a value that could hide a mistake."""
    torch.manual_seed(0)
    backbone = build_backbone(config).eval().requires_grad_(False)
    for tensor in backbone.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.1 * torch.randn_like(tensor)
    return backbone


def clouds(count=3, points=48, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return PointBatch.from_dense(2 * torch.rand(count, points, 3, generator=generator) - 1)


def draws(count=3):
    return BatchGenerator(0, range(count))


def chamfer(first, second, power=2):
    """Both directions' means, summed, for each pair of clouds."""
    distances = (first[:, :, None] - second[:, None]).norm(dim=3) ** power
    return distances.amin(dim=1).mean(dim=1) + distances.amin(dim=2).mean(dim=1)
