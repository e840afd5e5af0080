"""Point pair features, and the network that turns a patch of them into a descriptor."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import require_positive
from pcssl.models.backbones import Backbone
from pcssl.models.heads.decoders import Fold
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP
from pcssl.registry import MODELS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch


def _angle(first: Tensor, second: Tensor) -> Tensor:
    first, second = torch.broadcast_tensors(first, second)
    return torch.linalg.cross(first, second).norm(dim=-1).atan2((first * second).sum(dim=-1))


def pair_features(offsets: Tensor, normals: Tensor, reference: Tensor) -> Tensor:
    """`[..., K, 4]`: three angles between an offset and its two normals, over π, and its length.

    With no sensor to face, the `[..., 3]` reference normal points to the side on which the patch
    lies, and the `[..., K, 3]` others agree with it.
    """
    reference = reference[..., None, :]
    reference = reference.where(
        (reference * offsets).sum(dim=(-2, -1), keepdim=True) >= 0, -reference
    )
    normals = normals.where((normals * reference).sum(dim=-1, keepdim=True) >= 0, -normals)
    angles = [_angle(reference, offsets), _angle(normals, offsets), _angle(reference, normals)]
    return torch.stack([*(each / math.pi for each in angles), offsets.norm(dim=-1)], dim=-1)


@MODELS.register_module()
class PairFeatureNet(Backbone):
    """A descriptor at each of `num_patches` farthest points. It pools their mean ‖ maximum.

    Args:
        radius, patch_size: A patch has so many of the points so near, in the data's unit.
        normal_size: The neighbours from which a normal is estimated.
        widths, joint_width: Of the MLP on each pair, and of the one that sees their maximum too.
        init: As in `PointNet`.
    """

    capabilities = frozenset({"pooled", "levels", "pairs"})
    free_settings = ("num_patches", "patch_size", "radius", "normal_size", "init")
    pools_levels = True
    compiled_methods = ("describe",)

    def __init__(
        self,
        num_patches: int = 32,
        patch_size: int = 2048,
        radius: float = 0.3,
        normal_size: int = 17,
        widths: Sequence[int] = (64, 128, 256),
        joint_width: int = 1024,
        width: int = 512,
        init: str | None = None,
    ) -> None:
        super().__init__()
        require_positive(num_patches=num_patches, patch_size=patch_size, radius=radius)
        require_positive(normal_size=normal_size, widths=min(widths, default=0))
        self.num_patches, self.patch_size = num_patches, patch_size
        self.radius, self.normal_size = radius, normal_size
        self.level_widths, self.pooled_width = (width,), 2 * width
        self.first, self.rest = MLP((4, widths[0])), MLP(widths)
        self.joint: nn.Module = Fold(widths[-1], widths[0], (joint_width,), width, norm=False)
        init_linear_layers(self, init)

    def patches(self, points: Tensor, rows: Tensor) -> Tensor:
        """`[M, patch_size, 4]` around those `[M]` rows of one `[N, 3]` cloud."""
        normals = ops.estimate_normals(points[None], self.normal_size)[0]
        # A ball takes its first points, and a scan's order is far from random.
        order = send(derive_rng("ball", len(points)).permutation(len(points)), points.device)
        near = order[
            ops.ball_query(points[rows][None], points[order][None], self.radius, self.patch_size)[0]
        ]
        # Spare slots repeat the first hit, which would then outweigh the others.
        counts = 1 + (near[:, 1:] != near[:, :1]).sum(dim=1, keepdim=True)
        near = near.gather(1, torch.arange(self.patch_size, device=near.device) % counts)
        offsets = (points[near] - points[rows, None]) / self.radius
        return pair_features(offsets, normals[near], normals[rows])

    def describe(self, patches: Tensor) -> Tensor:
        """`[M, K, 4]` to `[M, width]`."""
        first = self.first(patches)
        return self.joint(self.rest(first).amax(dim=1), first).amax(dim=1)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        rows = ops.farthest_point_sample(batch.coords, self.num_patches, offsets=batch.bounds)
        clouds = batch.coords.split(batch.sizes), rows - batch.offsets[:-1, None]
        codes = self.describe(torch.cat(list(map(self.patches, *clouds)))).unflatten(0, rows.shape)
        pooled = torch.cat([codes.mean(dim=1), codes.amax(dim=1)], dim=1)
        return BackboneOutput(pooled, [FeatureLevel.from_dense(batch.coords[rows], codes)])
