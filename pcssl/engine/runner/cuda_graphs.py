"""CUDA graphs: a network's forward and backward pass as one launch each, not hundreds."""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.runtime.devices import autocast, current_dtype
from pcssl.structures import PointBatch

from .nested import flatten, unflatten

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_SETTINGS = (bool, int, float, str, type(None))
# After each capture, another form of the call must repeat this many times as often to replace it.
_PATIENCE_GROWTH = 8


def is_capturable(part: nn.Module) -> bool:
    """A subclass may add what a graph cannot replay, so `capturable` is not inherited."""
    return bool({**vars(type(part)), **vars(part)}.get("capturable"))


class GraphedMethod:
    """Runs a part's method from a CUDA graph, once two passes in a row have called it alike.

    A call with other shapes, or after a layer's mode or settings have changed, runs as it is.
    """

    def __init__(self, part: nn.Module, method: Callable[..., Any]) -> None:
        self.part, self.method = part, method
        self._calls: Counter[bool] = Counter()
        # A graph holds its activations until backward, so each call within a pass has its own.
        self._slots: defaultdict[tuple[bool, int], _Slot] = defaultdict(_Slot)
        modules = list(part.modules())
        self._hooks = [vars(module)[name] for module in modules[1:] for name in _HOOKS]
        self._settings = [
            (vars(module), name)
            for module in modules
            for name, value in vars(module).items()
            if isinstance(value, _SETTINGS) and not name.startswith("_")
        ]
        self._tensors = [
            (owner, name)
            for module in modules
            for owner in (module._parameters, module._buffers)
            for name, tensor in owner.items()
            if tensor is not None
        ]

    def start_pass(self) -> None:
        self._calls.clear()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_ragged = any(isinstance(arg, PointBatch) and not arg.is_dense for arg in args)
        if is_ragged or any(self._hooks):
            return self.method(*args, **kwargs)
        args = tuple(_anonymous(arg) if isinstance(arg, PointBatch) else arg for arg in args)
        inputs, layout = flatten((args, kwargs))
        weights: list[Any] = [owner[name] for owner, name in self._tensors]
        form = (
            layout,
            current_dtype(inputs[0].device),
            [(tensor.shape, tensor.dtype, tensor.requires_grad) for tensor in inputs],
            [(tensor.data_ptr(), tensor.requires_grad) for tensor in weights],
            [owner[name] for owner, name in self._settings],
        )
        with_grad = torch.is_grad_enabled()
        self._calls[with_grad] += 1
        slot = self._slots[with_grad, self._calls[with_grad]]
        if slot.is_due(form):
            slot.graph = None  # which frees its memory first
            slot.graph = Graph(self._function(layout), inputs, weights)
        if slot.graph is not None and slot.form == form:
            return slot.graph(inputs, weights)
        return slot.watched(self.method(*args, **kwargs))

    def _function(self, layout: Hashable) -> Callable[[Sequence[Tensor], Sequence[Tensor]], Any]:
        def run(inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Any:
            args, kwargs = unflatten(inputs, layout)
            with self._holding(weights):
                return self.method(*args, **kwargs)

        return run

    @contextmanager
    def _holding(self, weights: Sequence[Tensor]) -> Iterator[None]:
        def put(tensors: Sequence[Any]) -> None:
            for (owner, name), tensor in zip(self._tensors, tensors, strict=True):
                owner[name] = tensor

        before = [owner[name] for owner, name in self._tensors]
        put(weights)
        try:
            yield
        finally:
            put(before)


def _anonymous(batch: PointBatch) -> PointBatch:
    return replace(batch, ids=(), indices=(), boxes=())


class _Slot:
    """One call's graph, and the decision when to capture one."""

    def __init__(self) -> None:
        self.graph: Graph | None = None
        self.form: Any = None
        self._last_form: Any = None
        self._repeats, self._patience, self._is_replayable = 0, 1, True

    def is_due(self, form: Any) -> bool:
        self._repeats = self._repeats + 1 if form == self._last_form else 0
        self._last_form = form
        if form == self.form or self._repeats < self._patience or not self._is_replayable:
            return False
        self.form, self._patience = form, self._patience * _PATIENCE_GROWTH
        return True

    def watched(self, result: Any) -> Any:
        """A graph's backward pass runs once, and has no gradient. Notice a task that needs more."""
        passes: Counter[int] = Counter()

        def note(place: int) -> None:
            passes[place] += 1
            if passes[place] > 1 or torch.is_grad_enabled():
                self._is_replayable = False

        for place, output in enumerate(flatten(result)[0]):
            if output.grad_fn is not None:
                output.register_hook(lambda _, place=place: note(place))
        return result


class Graph:
    """`function(inputs, weights)` and its gradients, captured for these shapes and weights."""

    def __init__(
        self,
        function: Callable[[Sequence[Tensor], Sequence[Tensor]], Any],
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
    ) -> None:
        gc.collect()  # a graph that was freed during the capture would spoil it
        device, stream = inputs[0].device, torch.cuda.Stream()
        self.inputs = [tensor.detach().clone() for tensor in inputs]
        self.grad_outputs: dict[int, Tensor] = {}

        def forward(is_trial: bool) -> tuple[list[Tensor], list[Tensor]]:
            # New leaves keep the step's own autograd graph, and autocast's cache, out of it.
            leaves = [
                buffer.detach().requires_grad_(tensor.requires_grad)
                for buffer, tensor in zip(self.inputs, inputs, strict=True)
            ]
            twins = [_twin(tensor, is_trial) for tensor in weights]
            outputs, self.layout = flatten(function(leaves, twins))
            return [*leaves, *twins], outputs

        def backward(leaves: list[Tensor], outputs: list[Tensor]) -> None:
            self.reached = [_reached(output, leaves) for output in outputs]
            self.sources = sorted(set().union(*self.reached))
            places = [place for place, reached in enumerate(self.reached) if reached]
            self.grad_outputs = {place: self.grad_outputs[place] for place in places}
            if places:
                with autocast(device, torch.float32):
                    self.gradients = torch.autograd.grad(
                        [outputs[place] for place in places],
                        [leaves[source] for source in self.sources],
                        list(self.grad_outputs.values()),
                    )

        # The trial has the libraries allocate this stream's workspaces outside the graph.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), torch.random.fork_rng([device]):
            leaves, outputs = forward(is_trial=True)
            self.grad_outputs = dict(enumerate(map(torch.zeros_like, outputs)))
            backward(leaves, outputs)
        del leaves, outputs

        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        options: dict[str, Any] = {"stream": stream, "capture_error_mode": "thread_local"}
        with torch.cuda.graph(self.forward, **options):
            leaves, outputs = forward(is_trial=False)
        if self.sources:
            with torch.cuda.graph(self.backward, self.forward.pool(), **options):
                backward(leaves, outputs)
        self.outputs = [output.detach() for output in outputs]

    def __call__(self, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Any:
        with torch.no_grad():
            torch._foreach_copy_(self.inputs, list(inputs))
        tensors = [*inputs, *weights]
        outputs = _Replay.apply(self, *(tensors[source] for source in self.sources))
        return unflatten(outputs, self.layout)


class _Replay(torch.autograd.Function):
    """It hands out copies, since the next replay overwrites the graph's own tensors."""

    @staticmethod
    def forward(ctx: Any, graph: Graph, *sources: Tensor) -> tuple[Tensor, ...]:
        graph.forward.replay()
        outputs = tuple(output.clone() for output in graph.outputs)
        ctx.graph = graph
        ctx.set_materialize_grads(False)
        constants = (
            out for out, reached in zip(outputs, graph.reached, strict=True) if not reached
        )
        ctx.mark_non_differentiable(*constants)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        graph, ctx.graph, reached = ctx.graph, None, set[int]()
        if graph is None:
            raise RuntimeError("A CUDA graph passes backward only once. Set cuda_graphs=False.")
        for place, buffer in graph.grad_outputs.items():
            if (gradient := grad_outputs[place]) is None:
                buffer.zero_()
            else:
                buffer.copy_(gradient)
                reached |= graph.reached[place]
        graph.backward.replay()
        copies = zip(graph.sources, torch._foreach_mul(graph.gradients, 1), strict=True)
        # A weight that only leads to unused outputs has no gradient, and so no weight decay.
        return None, *(gradient if source in reached else None for source, gradient in copies)


def _twin(tensor: Tensor, is_trial: bool) -> Tensor:
    """A parameter on the same memory. A trial must not change the buffers, and gets copies."""
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(tensor.detach(), tensor.requires_grad)
    return tensor.clone() if is_trial else tensor


def _reached(output: Tensor, leaves: Sequence[Tensor]) -> set[int]:
    """The places of the leaves to which `output` passes a gradient."""
    places = {id(leaf): place for place, leaf in enumerate(leaves)}
    if not output.requires_grad:
        return set()
    seen: set[Any] = set()
    waiting: list[Any] = [torch.autograd.graph.get_gradient_edge(output).node]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return {places[id(node.variable)] for node in seen if hasattr(node, "variable")}
