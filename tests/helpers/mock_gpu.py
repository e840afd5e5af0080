"""torch's meta device in the place of a GPU. It holds no values, so whatever reads one fails."""

import sys
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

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
