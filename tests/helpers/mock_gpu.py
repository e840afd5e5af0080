"""torch's meta device in the place of a GPU. It holds no values, so whatever reads one fails."""

import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
META = torch.device("meta")


def stand_in(monkeypatch):
    """Let it pass where torch and pcssl ask for the kind of device."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    adam = sys.modules[torch.optim.Adam.__module__]
    monkeypatch.setattr(adam, "_device_dtype_check_for_fused", lambda weight: None)
    for module in ("runner.train_step", "optim.amp", "hooks.ema"):
        monkeypatch.setattr(f"pcssl.engine.{module}.default_device", lambda: META)


@contextmanager
def no_waiting():
    """Also refuse the copies to the device for which CUDA empties its queue."""
    with _Lists(), _Copies():
        yield


class _Lists(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (Tensor.__getitem__, Tensor.__setitem__) and args[0].is_meta:
            parts = args[1] if isinstance(args[1], tuple) else [args[1]]
            assert not any(isinstance(each, list | range) for each in parts), "waits for an index"
        if function in (torch.tensor, torch.as_tensor, Tensor.new_tensor) and result.is_meta:
            assert result is args[0], "waits for a copy"
        return result


class _Copies(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs := kwargs or {}))
        tensors = [each for each in tree_leaves((args, result)) if isinstance(each, Tensor)]
        if any(each.is_meta for each in tensors) and not kwargs.get("non_blocking"):
            # A scalar travels with a kernel's arguments.
            copied = [each.ndim or op is aten._to_copy.default for each in tensors if each.is_cpu]
            assert not any(copied), f"{op} waits for a copy"
        assert op is not aten._linalg_check_errors.default, "waits for a check"
        return result


class RecordedGraph(TorchDispatchMode):
    """A CUDA graph on the CPU: it repeats its operations on the same memory, without Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.untouched = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op is not aten._local_scalar_dense.default, "a graph cannot read a value"
        inputs = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if op._schema.is_mutable or "batch_norm" in str(op):
            self.untouched += [(each.data, each.clone()) for each in inputs]
        result = op(*args, **(kwargs or {}))
        if not op.is_view and op not in (aten.unsqueeze_.default, aten.squeeze_.dim):
            kept = tree_map_only(Tensor, lambda each: each.data, (args, kwargs or {}, result))
            self.operations.append((op, *kept))
        return result

    def pool(self):
        return None

    def replay(self):
        RecordedGraph.replays += 1
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for op, args, kwargs, result in self.operations:
                pairs = zip(*map(tree_leaves, (result, op(*args, **kwargs))), strict=True)
                for old, new in pairs:
                    if old is not None and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


def record_graphs(monkeypatch):
    """Let `RecordedGraph` stand in. As on a GPU, a capture leaves all values as they were."""
    fork_rng = torch.random.fork_rng

    @contextmanager
    def capture(graph, pool=None, **options):
        with fork_rng([]), graph:
            yield
        for tensor, value in reversed(graph.untouched):
            if not tensor.equal(value):
                tensor.copy_(value)

    stream = SimpleNamespace(wait_stream=lambda other: None)
    stand_ins = dict(CUDAGraph=RecordedGraph, graph=capture, stream=nullcontext)
    for name, value in (stand_ins | dict(Stream=lambda: stream, current_stream=list)).items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices, **_: fork_rng([]))
    monkeypatch.setattr(
        "pcssl.engine.runner.compile.default_device", lambda: SimpleNamespace(type="cuda")
    )
