"""Submanifold convolution by spconv, on CUDA. Its CPU build is wrong on several threads."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from pcssl.runtime.devices import autocast, current_dtype

from ..kernels.self_check import kernel_is_verified, probe_clouds
from .voxels import Grid, voxelize

Convolution = Callable[[Tensor, Tensor, Grid, int], Tensor]
Shape = tuple[int, int, int]  # outputs, kernel size, inputs


@cache
def _installed() -> bool:
    return find_spec("spconv") is not None


def spconv_works(shape: Shape, device: torch.device, reference: Convolution) -> bool:
    """Whether spconv is installed, and matches `reference`'s values and gradients for a layer."""

    def agrees() -> bool:
        from spconv.cppconstants import CPU_ONLY_BUILD

        if CPU_ONLY_BUILD:
            raise RuntimeError("it is the build for the CPU")
        points, offsets = probe_clouds([300, 200], device)
        grid, generator = voxelize(points, 0.125, offsets)[0], torch.Generator().manual_seed(0)
        out_width, size, width = shape
        inputs = [
            torch.randn(dims, generator=generator).to(device).requires_grad_()
            for dims in ((len(grid), width), (out_width, size**3 * width))
        ]
        results = []
        for convolve in (spconv_convolution, reference):
            out = convolve(inputs[0], inputs[1], grid, size)
            results.append([out, *torch.autograd.grad(out.square().sum(), inputs)])
        return all((a - b).norm() < 1e-2 * b.norm() for a, b in zip(*results, strict=True))

    def in_any_mode() -> bool:
        # Identity hooks turn off activation checkpointing, which would try to recompute the check.
        unhooked = torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x)
        exact = autocast(device, torch.float32)
        with torch.inference_mode(False), torch.enable_grad(), exact, unhooked:
            return agrees()

    return _installed() and kernel_is_verified(
        "spconv", lambda: shape, device, in_any_mode, "spconv"
    )


def spconv_convolution(features: Tensor, weight: Tensor, grid: Grid, size: int) -> Tensor:
    from spconv.pytorch import SparseConvTensor

    if "spconv" not in grid.memory:
        cells = grid.cells - grid.cells.amin(dim=0)
        grid.memory["spconv"] = cells.int(), (cells[:, 1:].amax(dim=0) + size).tolist(), {}
    cells, extent, tables = grid.memory["spconv"]
    # spconv has no bf16, and would fall back to fp16 without loss scaling.
    dtype = torch.float16 if current_dtype(features.device) == torch.float16 else torch.float32
    sparse = SparseConvTensor(features.to(dtype), cells, extent, len(grid.sizes))
    sparse.indice_dict = tables
    # In training, it makes tables that the backward pass needs too.
    layer = _layer(len(weight), size, features.shape[1], torch.is_grad_enabled())
    with autocast(features.device, torch.float32):
        kernel = weight.to(dtype).view(layer.weight.shape)
        out = torch.func.functional_call(layer, {"weight": kernel}, (sparse,))
    tables.update(out.indice_dict)
    return out.features


@cache
def _layer(out_width: int, size: int, in_width: int, training: bool) -> Any:
    from spconv.pytorch import SubMConv3d

    with torch.random.fork_rng(devices=[]):  # its own weights are never used
        layer = SubMConv3d(in_width, out_width, size, bias=False, indice_key=f"{size} {training}")
    return layer.train(training)
