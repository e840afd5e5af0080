"""A forest of extremely randomised trees, kept as tensors so that a checkpoint stays data."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcssl.errors import require_positive
from pcssl.ops.kernels.dispatch import launch, uses_kernels
from pcssl.ops.kernels.self_check import checked_kernel
from pcssl.ops.points.kd_tree import tree_order
from pcssl.runtime.devices import send

_COLUMNS_AT_A_SPLIT = 0.3
_EXPORTED_DEPTH = 28
_EXAMPLES_FOR_SMALLEST_LEAF = 20_000  # with more, leaves grow so that the trees do not


class Forest(nn.Module):
    """scikit-learn fits it, and it predicts on its inputs' device.

    Nodes are in depth-first order. At node n, an input whose `columns[n]` is at most
    `thresholds[n]` goes on to n + 1, and any other to `targets[n]`. A leaf has the column -1, and
    its target is a row of `votes`.

    Args:
        in_width: The number of features.
        num_classes: The number of classes.
        trees: The number of trees.
    """

    # `load_strictly` takes these at any length. They are not buffers, which every step would copy.
    sized_by_data = ("roots", "columns", "thresholds", "targets", "votes")

    def __init__(self, in_width: int, num_classes: int, trees: int = 64) -> None:
        super().__init__()
        require_positive(trees=trees)
        self.in_width, self.num_classes, self.trees = in_width, num_classes, trees
        self.arrays = {  # one leaf, which votes for every class
            "roots": torch.zeros(1, dtype=torch.int32),
            "columns": torch.full((1,), -1, dtype=torch.int16),
            "thresholds": torch.zeros(1),
            "targets": torch.zeros(1, dtype=torch.int32),
            "votes": torch.ones(1, num_classes, dtype=torch.uint8),
        }
        self._on_device: tuple[Any, Any, list[Any]] = None, None, []

    def fit(self, inputs: np.ndarray, labels: np.ndarray, seed: int) -> None:
        """Every class weighs the same, however many of the `[N]` labels it has."""
        leaf = 1 + len(labels) // _EXAMPLES_FOR_SMALLEST_LEAF
        self._fit(inputs, labels, seed, max_features=_COLUMNS_AT_A_SPLIT, min_samples_leaf=leaf)

    def fit_objects(self, inputs: np.ndarray, labels: np.ndarray, seed: int) -> None:
        """`fit` with more random trees, which suit few labels, and which can be exported."""
        self._fit(inputs, labels, seed, max_features="sqrt", max_depth=_EXPORTED_DEPTH)

    def _fit(self, inputs: np.ndarray, labels: np.ndarray, seed: int, **settings: Any) -> None:
        from sklearn.ensemble import ExtraTreesClassifier

        model = ExtraTreesClassifier(
            self.trees,
            class_weight="balanced",
            n_jobs=torch.get_num_threads(),
            random_state=seed % 2**32,
            **settings,
        )
        self.copy_trees(model.fit(inputs, labels))

    def copy_trees(self, model: Any) -> None:
        """From a fitted scikit-learn forest whose trees were grown depth first."""
        trees = [estimator.tree_ for estimator in model.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        columns = np.concatenate([tree.feature for tree in trees]).clip(min=-1)
        targets = np.concatenate(
            [tree.children_right + root for tree, root in zip(trees, roots, strict=True)]
        )
        shares = np.concatenate([tree.value[tree.feature < 0, 0] for tree in trees])
        votes = np.zeros((len(shares), self.num_classes), np.uint8)
        votes[:, model.classes_] = np.round(255 * shares)
        targets[columns < 0] = np.arange(len(votes))
        exact = np.concatenate([tree.threshold for tree in trees])
        rounded = exact.astype(np.float32)
        thresholds = np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)
        arrays = zip(self.arrays.items(), (roots, columns, thresholds, targets, votes), strict=True)
        self.arrays = {name: torch.from_numpy(new).to(old.dtype) for (name, old), new in arrays}

    def forward(self, inputs: Tensor, points: Tensor | None = None) -> Tensor:
        """`[N, in_width]` to `[N, num_classes]` probabilities.

        Args:
            points: `[N, 3]`, if the inputs belong to points. A CPU then takes neighbours together.
        """
        if inputs.shape[1:] != (self.in_width,):
            raise ValueError(f"inputs must be [N, {self.in_width}], not {list(inputs.shape)}")
        if torch.compiler.is_exporting():
            votes = _count_votes_by_level(inputs.float(), *self.arrays.values())
        elif inputs.is_cuda and uses_kernels(inputs) and len(inputs):
            votes = _count_votes_triton(inputs.float(), *self._arrays_on(inputs.device))
        else:
            nodes = self._arrays_on(torch.device("cpu"))
            votes = _count_by_nodes(inputs.float(), points, *nodes)[:, : self.num_classes]
        return votes / votes.sum(dim=1, keepdim=True)

    def _arrays_on(self, device: torch.device) -> list[Any]:
        """In the form that the device's kernel reads."""
        source, last_device, copies = self._on_device
        if source is not self.arrays or last_device != device:
            arrays = self.arrays.values()
            copies = (
                _as_nodes(*arrays) if device.type == "cpu" else [send(a, device) for a in arrays]
            )
            self._on_device = self.arrays, device, copies
        return copies

    def is_sound(self) -> bool:
        """Whether every path ends in a leaf. The kernel does not check its indices."""
        roots, columns, thresholds, targets, votes = self.arrays.values()
        count, is_leaf = len(columns), columns < 0
        if not (len(roots) and count == len(thresholds) == len(targets)):
            return False
        lowest = torch.arange(count).add(1).masked_fill(is_leaf, 0)
        return bool(
            ((roots >= 0) & (roots < count)).all()
            and (columns < self.in_width).all()
            and votes.any(dim=1).all()
            and ((targets >= lowest) & (targets < torch.where(is_leaf, len(votes), count))).all()
        )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: array for name, array in self.arrays.items()})

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *_: Any, **__: Any) -> None:
        self.arrays = {
            name: state_dict.get(prefix + name, array).to("cpu", array.dtype)
            for name, array in self.arrays.items()
        }


def _count_votes(inputs: Tensor, *arrays: Tensor) -> Tensor:
    return _count_by_nodes(inputs, None, *_as_nodes(*arrays))[:, : arrays[-1].shape[1]]


def _as_nodes(*arrays: Tensor) -> list[np.ndarray]:
    """A forest's arrays in the form that the CPU's kernel reads."""
    from pcssl.ops.kernels.numba_trees import CLASSES_AT_ONCE

    roots, columns, thresholds, targets, votes = (array.cpu().numpy() for array in arrays)
    votes = np.pad(votes, ((0, 0), (0, -votes.shape[1] % CLASSES_AT_ONCE))).astype(np.float32)
    return [roots, np.stack([columns, targets], axis=1), thresholds, votes]


def _count_by_nodes(inputs: Tensor, points: Tensor | None, *arrays: np.ndarray) -> Tensor:
    from pcssl.ops.kernels.numba_trees import count_votes

    order = np.arange(len(inputs), dtype=np.uint32)
    if points is not None:
        order = tree_order(points.detach().float().contiguous().cpu().numpy())
    out, work = torch.empty(len(inputs), arrays[-1].shape[1]), 30 * len(inputs) * len(arrays[0])
    launch(count_votes, len(inputs), work, inputs.cpu(), order, *arrays, out)
    return out.to(inputs.device)


def _count_votes_by_level(inputs: Tensor, *arrays: Tensor) -> Tensor:
    roots, columns, thresholds, targets, votes = arrays
    columns, targets = columns.long(), targets.long()
    nodes = roots.long().expand(inputs.shape[0], -1)
    for _ in range(_EXPORTED_DEPTH):
        column = columns[nodes]
        is_low = inputs.gather(1, column.clamp(min=0)) <= thresholds[nodes]
        nodes = nodes.where(column < 0, torch.where(is_low, nodes + 1, targets[nodes]))
    return votes[targets[nodes]].float().sum(dim=1)


_count_votes_triton = checked_kernel(
    "triton_trees",
    "count_votes",
    _count_votes,
    lambda inputs, *arrays: (inputs[:100], *arrays),
    lambda inputs, *arrays: arrays[-1].shape[1],
)
