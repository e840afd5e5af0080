"""Tracing a network into ONNX, and comparing the two."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError, first_line
from pcssl.models.backbones import Backbone
from pcssl.models.tasks import Task
from pcssl.structures import PointBatch

# Both are shares of the largest output. Rounding stays far below the first. The second lets some
# clouds swap two neighbours that are equally near, to rounding, in a graph of learned features.
_TOLERANCE, _TOLERANCE_OF_WORST = 1e-4, 5e-2


class Graph(nn.Module):
    """`[B, N, C]` to the outputs of `task`, if there is one, and then the embedding."""

    def __init__(self, backbone: Backbone, task: Task | None) -> None:
        super().__init__()
        self.backbone, self.task = backbone, task
        self.channels = (task or backbone).channels
        self.in_width = 3 + sum(self.channels.values())
        self.output_names = [*(task.exports if task else ()), "embedding"]

    def forward(self, points: Tensor) -> tuple[Tensor, ...]:
        output = self.backbone(view := PointBatch.from_dense(points, self.channels))
        return *(self.task.export_from(view, output) if self.task else ()), output.pooled

    @torch.no_grad()
    def output_shapes(self, points: int) -> dict[str, list[int]]:
        """Each output's shape after the batch dimension."""
        outputs = zip(self.output_names, self(_examples(2, points, self.in_width)), strict=True)
        return {name: list(values.shape[1:]) for name, values in outputs}


def to_onnx(graph: Graph, points: int, least: int | None) -> Any:
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    from pcssl.ops.kernels.onnx_forms import OPSET, translations

    varying = {0: torch.export.Dim("batch")}
    if least is not None:
        varying[1] = torch.export.Dim("points", min=least)
    try:
        with ops.use_torch_backend(), _quietly():
            program = torch.onnx.export(
                graph,
                (_examples(2, points, graph.in_width),),
                input_names=["points"],
                output_names=graph.output_names,
                dynamic_shapes=(varying,),
                opset_version=OPSET,
                custom_translation_table=translations(),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise PcsslError(
            f"{type(graph.backbone).__name__} cannot be exported "
            f"({first_line(error.__cause__ or error)}). Use a backbone that torch.export can trace."
        ) from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, which hold local paths
    return program.model_proto


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and the check decides anyway."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _examples(batch: int, points: int, width: int) -> Tensor:
    """Ellipsoids in the unit ball, with random channels."""
    rng = np.random.default_rng([batch, points])
    xyz = rng.standard_normal((batch, points, 3))
    xyz *= rng.uniform(0.3, 1, (batch, 1, 3)) / np.linalg.norm(xyz, axis=2, keepdims=True)
    return torch.from_numpy(np.dstack([xyz, rng.random((batch, points, width - 3))])).float()


@torch.no_grad()
def check_onnx(
    graph: Graph, model: bytes, sizes: list[tuple[int, int]]
) -> dict[tuple[int, int], float]:
    from onnxruntime import InferenceSession

    session = InferenceSession(model, providers=["CPUExecutionProvider"])
    gaps = {}
    for size in sizes:
        clouds = _examples(*size, graph.in_width)
        pairs = zip(session.run(None, {"points": clouds.numpy()}), graph(clouds), strict=True)
        gaps[size] = np.max(
            [
                np.abs(actual - expected.numpy()).reshape(len(clouds), -1).max(axis=1)
                / max(float(expected.abs().max()), 1e-12)
                for actual, expected in pairs
            ],
            axis=0,
        )
    every = np.concatenate(list(gaps.values()))
    if not (np.mean(every <= _TOLERANCE) >= 1 / 3 and every.max() <= _TOLERANCE_OF_WORST):
        raise PcsslError(
            f"onnxruntime differs from PyTorch by {every.max():.1e} of the largest output, so "
            "nothing was written. Upgrade onnxruntime and onnxscript."
        )
    return {size: float(of_clouds.max()) for size, of_clouds in gaps.items()}
