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
    """`[..., K, 4]` point pair features (PPF): three angles over π, and the offset's length.

    The sensor's position is unknown, so the `[..., 3]` reference normal is flipped towards the side
    on which the patch lies, and the `[..., K, 3]` other normals to agree with it.
    """
    reference = reference[..., None, :]
    faces_patch = (reference * offsets).sum(dim=(-2, -1), keepdim=True) >= 0
    reference = reference.where(faces_patch, -reference)
    normals = normals.where((normals * reference).sum(dim=-1, keepdim=True) >= 0, -normals)
    angles = [_angle(reference, offsets), _angle(normals, offsets), _angle(reference, normals)]
    return torch.stack([*(angle / math.pi for angle in angles), offsets.norm(dim=-1)], dim=-1)


@MODELS.register_module()
class PairFeatureNet(Backbone):
    """PPF-FoldNet's encoder: a PointNet on the point pair features of each local patch.

    Its one level holds the descriptors, and the pooled vector is their mean and maximum.

    Args:
        num_patches: Number of patches, centred on farthest points.
        patch_size: Number of points in a patch.
        radius: Radius of a patch, in the data's unit.
        normal_size: Number of neighbours from which a normal is estimated.
        widths: Widths of the MLP on each point pair.
        joint_width: Hidden width of the MLP that also sees the patch's max-pooled feature.
        width: Width of a descriptor.
        init: Initialisation of the linear layers: `xavier_uniform`, `xavier_normal`,
            `kaiming_normal` or `lecun_uniform`, with zero biases. None keeps PyTorch's.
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
        """`[M, patch_size, 4]` pair features around `[M]` rows of one `[N, 3]` cloud."""
        normals = ops.estimate_normals(points[None], self.normal_size)[0]
        # Ball query returns the first points in range, so shuffle them: a scan is ordered.
        order = send(derive_rng("ball", len(points)).permutation(len(points)), points.device)
        hits = ops.ball_query(points[rows][None], points[order][None], self.radius, self.patch_size)
        near = order[hits[0]]
        # It pads with the first hit, which would outweigh the others. Cycle through all instead.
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
        patches = torch.cat(list(map(self.patches, *clouds)))
        descriptors = self.describe(patches).unflatten(0, rows.shape)
        pooled = torch.cat([descriptors.mean(dim=1), descriptors.amax(dim=1)], dim=1)
        return BackboneOutput(pooled, [FeatureLevel.from_dense(batch.coords[rows], descriptors)])
