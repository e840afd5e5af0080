"""Classifying objects that lie any way, by turning them to fit the labelled ones."""

from itertools import permutations, product

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.ops.points.descriptors import GRADIENT_CELLS

_WIDTH = 3 * GRADIENT_CELLS**3
_SHARPNESS, _RIDGE = 6.0, 0.15
_GAIN = 10.0  # from the regression's outputs to logits


def _turned_columns() -> Tensor:
    """`[48, width]`: a `gradient_grid`'s columns under each order and direction of the axes."""
    columns = torch.arange(_WIDTH).view(*[GRADIENT_CELLS] * 3, 3)
    swapped = [columns.permute(*order, 3)[..., order] for order in permutations(range(3))]
    flips = [[axis for axis in range(3) if on[axis]] for on in product((0, 1), repeat=3)]
    return torch.stack([grid.flip(axes).flatten() for grid, axes in product(swapped, flips)])


class Templates(nn.Module):
    """Kernel ridge regression on `gradient_grid`s of clouds that have been `squared_up`.

    Similar objects often differ in the order and the directions of their axes. So two clouds are
    as similar as under the best of the 48 choices.

    Args:
        count: The number of labelled clouds that are kept.
        num_classes: The number of classes.
    """

    grids: Tensor
    coefficients: Tensor
    turns: Tensor

    def __init__(self, count: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("grids", torch.zeros(count, _WIDTH))
        self.register_buffer("coefficients", torch.zeros(count, num_classes))
        self.register_buffer("turns", _turned_columns(), persistent=False)

    def fit(self, grids: Tensor, labels: Tensor) -> None:
        """Learn up to `count` clouds. Every class weighs the same."""
        count, sizes = len(grids), labels.bincount()[labels].double()
        self.grids[:count] = grids
        kernel = torch.cat([*map(self.kernel, self.grids[:count].split(64))])[:, :count]
        # A maximum of kernels can have negative eigenvalues.
        values, vectors = torch.linalg.eigh(kernel.cpu().double())
        ridge = torch.diag(_RIDGE * sizes / sizes.mean())
        targets = functional.one_hot(labels, self.coefficients.shape[1]).double()
        gram = vectors * values.clamp(min=0) @ vectors.T + ridge
        self.coefficients[:count] = torch.linalg.solve(gram, targets)

    def kernel(self, grids: Tensor) -> Tensor:
        """`[B, count]`: 1 for the same shape, and less for others."""
        cosines = (grids[:, self.turns] @ self.grids.T).amax(dim=1)
        return (_SHARPNESS * (cosines - 1)).exp()

    def forward(self, grids: Tensor) -> Tensor:
        """`[B, num_classes]` log-probabilities."""
        return (_GAIN * self.kernel(grids) @ self.coefficients).log_softmax(dim=1)
