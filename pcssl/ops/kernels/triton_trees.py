"""The Triton kernel that lets a forest vote. `Forest` describes the arrays."""

# ruff: noqa: ANN001, ANN201
# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations as types of its own.

import triton
import triton.language as tl
from torch import Tensor

_ROWS = 32


@triton.jit(do_not_specialize=["count", "width", "trees", "classes"])
def walk_trees(
    inputs,
    roots,
    columns,
    thresholds,
    targets,
    votes,
    out,
    count,
    width,
    trees,
    classes,
    ROWS: tl.constexpr,
    CLASSES: tl.constexpr,
):
    rows = tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), count - 1)
    labels, total = tl.arange(0, CLASSES)[None, :], tl.zeros([ROWS, CLASSES], tl.int32)
    for tree in range(trees):
        node = tl.load(roots + tree) + tl.zeros([ROWS], tl.int32)
        column = tl.load(columns + node).to(tl.int32)
        while tl.max(column, 0) >= 0:
            value = tl.load(inputs + rows * width + column, column >= 0, 0.0)
            child = tl.where(value <= tl.load(thresholds + node), node + 1, tl.load(targets + node))
            node = tl.where(column >= 0, child, node)
            column = tl.load(columns + node).to(tl.int32)
        leaf = tl.load(targets + node).to(tl.int64)[:, None]
        total += tl.load(votes + leaf * classes + labels, labels < classes, 0).to(tl.int32)
    tl.store(out + rows[:, None] * classes + labels, total.to(tl.float32), labels < classes)


def count_votes(inputs: Tensor, *arrays: Tensor) -> Tensor:
    (count, width), trees, classes = inputs.shape, len(arrays[0]), arrays[-1].shape[1]
    out, padded = inputs.new_empty(count, classes), max(2, triton.next_power_of_2(classes))
    walk_trees[(triton.cdiv(count, _ROWS),)](
        inputs.contiguous(), *arrays, out, count, width, trees, classes, _ROWS, padded, num_warps=1
    )
    return out
