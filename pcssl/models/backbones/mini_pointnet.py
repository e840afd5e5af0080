"""The small PointNet that turns a patch into a token."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional


class MiniPointNet(nn.Module):
    """Two per-point MLPs, the second of which also sees the patch's maximum of the first."""

    def __init__(self, in_width: int, widths: Sequence[int], out_width: int) -> None:
        super().__init__()
        first, local, second = widths
        self.first = nn.Sequential(
            nn.Linear(in_width, first),
            nn.BatchNorm1d(first),
            nn.ReLU(inplace=True),
            nn.Linear(first, local),
        )
        self.join = nn.Linear(2 * local, second)
        self.second = nn.Sequential(
            nn.BatchNorm1d(second), nn.ReLU(inplace=True), nn.Linear(second, out_width)
        )

    def forward(self, patches: Tensor) -> Tensor:
        """`[B, G, K, C]` to `[B, G, out_width]`."""
        layout = patches.shape[:3]
        local = self.first(patches.flatten(0, 2)).unflatten(0, layout)
        # W(max ‖ point) = W₁ max + W₂ point, and the first term is needed once a patch.
        of_max, of_point = self.join.weight.chunk(2, dim=1)
        shared = functional.linear(local.max(dim=2, keepdim=True).values, of_max, self.join.bias)
        joined = functional.linear(local, of_point) + shared
        return self.second(joined.flatten(0, 2)).unflatten(0, layout).max(dim=2).values
