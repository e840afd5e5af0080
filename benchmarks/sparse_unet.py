"""A training step of the papers' sparse U-Net on a GPU, against the same network in spconv.

Usage: python benchmarks/sparse_unet.py [DATA] [--rooms 12]. DATA holds ScanNet's rooms under
layouts/, in VoteNet's form. Without it they are generated. Every step builds its tables anew.
"""

import argparse
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from sample_clouds import rooms
from tabulate import tabulate
from timing import OURS, Comparison, run
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.models.backbones import SparseUNet
from pcssl.runtime.devices import autocast, default_device
from pcssl.runtime.randomness import torch_seed

VOXEL_SIZE, CHANNELS, CLASSES = 0.02, 6, 20
PEERS = ("spconv", "spconv_triton")
Network = Callable[[Tensor, ops.Grid], Tensor]


class PeerUNet(nn.Module):
    """A copy of a `SparseUNet`, whose convolutions are the layers of spconv or of its likes."""

    def __init__(self, library: Any, network: SparseUNet) -> None:
        super().__init__()
        self.library, self.network = library, deepcopy(network)
        net: Any = self.network
        self._replace(net.stem, library.SubMConv3d, 5, indice_key="stem")
        for level, stage in enumerate(net.down, 1):
            self._replace(stage.move, library.SparseConv3d, 2, stride=2, indice_key=f"to {level}")
            self._replace_blocks(stage, level)
        for level, stage in enumerate(reversed(net.up), 1):
            self._replace(stage.move, library.SparseInverseConv3d, 2, indice_key=f"to {level}")
            self._replace_blocks(stage, level - 1)

    def _replace_blocks(self, stage: Any, level: int) -> None:
        for block in stage.blocks:
            for layer in (block.first, block.second):
                self._replace(layer, self.library.SubMConv3d, 3, indice_key=f"on {level}")
            if block.shortcut:
                self._replace(block.shortcut, self.library.SubMConv3d, 1)

    def _replace(self, layer: Any, kind: Any, size: int, **settings: Any) -> None:
        weight = layer.conv.weight.detach()
        layer.conv = kind(weight.shape[1] // size**3, len(weight), size, bias=False, **settings)
        ordered = weight.T.contiguous() if size == 1 else weight  # spconv reads that as [in, out]
        layer.conv.weight.data = ordered.view(layer.conv.weight.shape)

    def forward(self, features: Tensor, grid: ops.Grid) -> Tensor:
        def convolve(layer: Any, sparse: Any, relu: bool = True) -> Any:
            out = layer.conv(sparse)
            normed = layer.norm(out.features)
            return out.replace_feature(normed.relu_() if relu else normed)

        def blocks(stage: Any, sparse: Any) -> Any:
            for block in stage.blocks:
                hidden = convolve(block.second, convolve(block.first, sparse), relu=False)
                skip = convolve(block.shortcut, sparse, relu=False) if block.shortcut else sparse
                sparse = hidden.replace_feature((hidden.features + skip.features).relu_())
            return sparse

        net: Any = self.network
        extent = (grid.cells[:, 1:].amax(dim=0) + 96).tolist()
        sparse = self.library.SparseConvTensor(features, grid.cells.int(), extent, len(grid.sizes))
        skips = [convolve(net.stem, sparse)]
        for stage in net.down:
            skips.append(blocks(stage, convolve(stage.move, skips[-1])))
        sparse = skips.pop()
        for stage in net.up:
            up = convolve(stage.move, sparse)
            joined = torch.cat([up.features, skips.pop().features], dim=1)
            sparse = blocks(stage, up.replace_feature(joined))
        return sparse.features


def comparisons(
    data: Path | None, count: int, dtype: torch.dtype
) -> Iterator[tuple[str, Comparison]]:
    device, (points, offsets) = default_device(), rooms(data, count)
    grid = ops.voxelize(points, VOXEL_SIZE, offsets)[0]
    with torch_seed(0):
        ours = SparseUNet(voxel_size=VOXEL_SIZE, geometry=(), channels={"color": CHANNELS})
        head = nn.Linear(ours.level_widths[0], CLASSES).to(device)
        features, labels = torch.randn(len(grid), CHANNELS), torch.randint(CLASSES, (len(grid),))
    ours, features, labels = ours.to(device), features.to(device), labels.to(device)

    def encode(features: Tensor, grid: ops.Grid) -> Tensor:
        return ours.encode(features, grid)[0][1]

    def looping(features: Tensor, grid: ops.Grid) -> Tensor:
        with ops.use_torch_backend():
            return encode(features, grid)

    def step(network: Network, optimizer: torch.optim.Optimizer) -> Tensor:
        with autocast(device, dtype):
            out = network(features, ops.Grid(grid.cells, grid.sizes))
            loss = functional.cross_entropy(head(out), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return out.detach().float()

    def stepping(network: Network, owner: nn.Module) -> Callable[[], Tensor]:
        # At a rate of 0, all networks keep the same weights.
        return partial(step, network, torch.optim.SGD(owner.parameters(), 0, 0.9, fused=True))

    peers = {"a loop over taps": stepping(looping, ours)}
    for name in filter(find_spec, PEERS):
        twin = PeerUNet(import_module(f"{name}.pytorch"), ours)
        peers[name] = stepping(twin, twin)
    our_step = stepping(encode, ours)
    for name, peer_step in peers.items():
        similarity = torch.cosine_similarity(our_step().flatten(), peer_step().flatten(), dim=0)
        assert similarity > 0.99, f"{name} gives other features: their cosine is {similarity}"
        title = f"{count} rooms, {len(grid):,} voxels, {str(dtype).removeprefix('torch.')}"
        yield title, Comparison({OURS: our_step, name: peer_step}, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--rooms", type=int, nargs="+", default=[3, 12])
    args = parser.parse_args()
    rows = [
        {"Work": title, **run(comparison, 5)}
        for count in args.rooms
        for title, comparison in comparisons(args.data, count, torch.float16)
    ]
    print(tabulate(rows, "keys", "pipe", disable_numparse=True))


if __name__ == "__main__":
    main()
