"""Counting a model's parameters and floating-point operations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pcssl.datasets import SeededSampler, collate
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.engine.experiment.trainer import StageTraining
from pcssl.errors import require_positive
from pcssl.models.backbones import build_backbone
from pcssl.runtime.randomness import BatchGenerator, torch_seed
from pcssl.structures import PointBatch

from .config import load_stage, training_data

_SAMPLES = 4


@dataclass(frozen=True)
class Complexity:
    """A model's size and cost. FLOPs are those of one forward pass, for one sample.

    Args:
        parameters: By part of the model, such as `backbone` and `head`.
        trainable: How many of all parameters are trained.
        points: The mean number of points in the samples that were counted.
        backbone_flops: Of the backbone in eval mode, on a whole sample.
        loss_flops: Of the method's `loss`, with all its views and heads. None without data.
    """

    parameters: dict[str, int]
    trainable: int
    points: int
    backbone_flops: int
    loss_flops: int | None

    def __str__(self) -> str:
        counts = {**self.parameters, "total": sum(self.parameters.values())}
        rows = [(f"Parameters, {part}", f"{count:,}") for part, count in counts.items()]
        rows.append(("Parameters, trainable", f"{self.trainable:,}"))
        for title, count in (("backbone", self.backbone_flops), ("loss", self.loss_flops)):
            if count is not None:
                rows.append((f"GFLOPs, {title}", f"{count / 1e9:.4g}"))
        return (
            f"{tabulate(rows, tablefmt='plain', disable_numparse=True, colalign=('left', 'right'))}"
            f"\n\nFLOPs are for the forward pass of one sample of {self.points:,} points. "
            "A multiply-add is two FLOPs.\n"
            "Counted: matrix products, attention, and dense and sparse convolutions.\n"
            "Not counted: augmentation, sampling, neighbour search, voxelising, rendering,\n"
            "normalisation, activations, pooling, and the parameters of pretrained teachers."
        )


def flops(
    config: str | Path,
    *,
    cfg_options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    stage: str | None = None,
    points: int | None = None,
) -> Complexity:
    """Count the parameters and FLOPs of a config's model on a few training samples, on the CPU.

    `config`, `cfg_options`, `data` and `stage` are as for `load_config`.

    Args:
        points: Read no data, and count the backbone alone on so many random points in a cube.
    """
    planned = load_stage(config, cfg_options, data, stage)
    if points is not None:
        return _backbone_alone(planned.config["model"].get("backbone"), points)
    dataset = training_data(planned, config)
    task = StageTraining(planned, dataset).task
    keys = list(SeededSampler(dataset))[: _SAMPLES * task.together]
    few = dataset.subset(np.array([index for index, _ in keys]))
    batch = collate([few[place, seed] for place, (_, seed) in enumerate(keys)])
    backbone_flops = count_flops(task.backbone.eval(), from_z_up(batch, task.up_axis))
    task.train().prepare(few)
    task.turn = next(iter(task.optimizers), "")
    inputs = batch if task.uses_labels else batch.without_labels()
    with torch_seed(0):
        loss_flops = count_flops(task, inputs, BatchGenerator(0, batch.indices))
    return Complexity(
        *_count_parameters(task),
        points=sum(batch.sizes) // len(batch),
        backbone_flops=backbone_flops // len(batch),
        loss_flops=loss_flops // len(batch),
    )


def count_flops(model: Callable[..., Any], *inputs: Any) -> int:
    """The FLOPs of `model(*inputs)` in matrix products, attention and convolutions.

    A multiply-add counts as two. This is torch's `FlopCounterMode`, which alone would miss
    attention on the CPU and pcssl's own kernels.
    """
    formulas = {
        torch.ops.pcssl.linear_max: _linear_max_flops,
        torch.ops.pcssl.sparse_conv: _sparse_conv_flops,
        torch.ops.pcssl.sparse_conv_weight_gradient: _sparse_conv_flops,
    }
    counter = FlopCounterMode(display=False, custom_mapping=formulas)
    with counter, sdpa_kernel(SDPBackend.MATH), torch.enable_grad():
        model(*inputs)
    return counter.get_total_flops()


def _linear_max_flops(values: torch.Size, weight: torch.Size, **_: Any) -> int:
    return 2 * prod(values) * weight[0]


def _sparse_conv_flops(features: Tensor, matrices: Tensor, table: Tensor, **_: Any) -> int:
    return 2 * int((table >= 0).sum()) * features.shape[1] * matrices.shape[-1]


_sparse_conv_flops._get_raw = True  # type: ignore[attr-defined]  # tensors, and not their shapes


def _backbone_alone(config: Mapping[str, Any], points: int) -> Complexity:
    require_positive(points=points)
    with torch_seed(0):
        backbone = build_backbone(config).eval()
        values = 2 * torch.rand(1, points, 3 + sum(backbone.channels.values())) - 1
    backbone_flops = count_flops(backbone, PointBatch.from_dense(values, backbone.channels))
    parameters, trainable = _count_parameters(nn.ModuleDict({"backbone": backbone}))
    return Complexity(parameters, trainable, points, backbone_flops, None)


def _count_parameters(model: nn.Module) -> tuple[dict[str, int], int]:
    """The counts by top-level part, and that of the trainable parameters."""
    by_part: dict[str, int] = {}
    for name, weight in model.named_parameters():
        part = name.partition(".")[0]
        by_part[part] = by_part.get(part, 0) + weight.numel()
    return by_part, sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
