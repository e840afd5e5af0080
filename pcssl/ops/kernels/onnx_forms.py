"""The ops that `torch.onnx.export` must be told how to write, as ONNX functions."""

from typing import Any

import torch
from onnxscript import FLOAT, INT64, script
from onnxscript import opset18 as op

OPSET = 18


@script(default_opset=op)
def _farthest_points(clouds: FLOAT, start: INT64, count: int) -> INT64:
    latest = op.Unsqueeze(start, [1])
    chosen = op.Identity(latest)
    to_chosen = op.Constant(value_float=3.4e38)
    to_chosen = op.Expand(to_chosen, op.Shape(clouds, end=2))
    steps = op.Constant(value_int=count) - 1
    for _ in range(steps):
        offsets = op.Unsqueeze(op.GatherND(clouds, latest, batch_dims=1), [1]) - clouds
        # Added in the order of the other back ends, so that all round alike.
        x, y, z = op.Split(offsets * offsets, axis=2, num_outputs=3)
        to_chosen = op.Min(to_chosen, op.Squeeze(x + y + z, [2]))
        latest = op.ArgMax(to_chosen, axis=1, keepdims=1)
        chosen = op.Concat(chosen, latest, axis=1)
    return chosen


def translations() -> dict[Any, Any]:
    """For `custom_translation_table`."""
    return {torch.ops.pcssl.farthest_point_loop.default: _farthest_points}
