"""`torch.compile` and CUDA graphs for a task's networks. Its random draws stay in Python."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from pcssl.errors import PcsslError, first_line
from pcssl.models.tasks import Task
from pcssl.models.teachers import Frozen
from pcssl.runtime.devices import default_device

from .cuda_graphs import GraphedMethod, is_capturable

_IS_EAGER = ContextVar("is_eager", default=False)


@contextmanager
def eagerly() -> Iterator[None]:
    """For passes that are too few to repay compiling or capturing."""
    token = _IS_EAGER.set(True)
    try:
        yield
    finally:
        _IS_EAGER.reset(token)


def uses_cuda_graphs(config: Mapping[str, Any]) -> bool:
    compiling = config["compile"] if isinstance(config["compile"], Mapping) else {}
    has_own_graphs = compiling.get("mode") in ("reduce-overhead", "max-autotune")
    # A step that is replayed rounds unlike a first one, so a resumed run would not be exact.
    excluding = config["randomness"]["deterministic"], config["activation_checkpointing"]
    is_excluded = any(excluding) or config["sync_batch_norm"] or has_own_graphs
    return config["cuda_graphs"] and default_device().type == "cuda" and not is_excluded


def compile_parts(task: Task, config: Mapping[str, Any]) -> None:
    """Compile and capture every part's `compiled_methods`, as `compile` and `cuda_graphs` ask.

    They serve only the task's training passes, so that scores and caches do not depend on them.
    """
    is_compiled, is_captured = config["compile"] is not False, uses_cuda_graphs(config)
    if not (is_compiled or is_captured):
        return
    compiler = _compiler(config["compile"]) if is_compiled else lambda method: method
    methods = []
    for part in _parts(task):
        for name in getattr(part, "compiled_methods", ()):
            method = compiler(getattr(part, name))
            if is_captured and is_capturable(part):
                method = GraphedMethod(part, method)
            methods.append((vars(part), name, vars(part).get(name), method))
    plain = task.forward

    def forward(*inputs: Any) -> Any:
        if _IS_EAGER.get():
            return plain(*inputs)
        for attributes, name, _, method in methods:
            attributes[name] = method
            if isinstance(method, GraphedMethod):
                method.start_pass()
        try:
            return plain(*inputs)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            raise PcsslError(
                f"torch.compile failed ({first_line(error)}). It needs a C++ compiler. Install "
                "one, or set compile=False."
            ) from error
        finally:
            for attributes, name, original, _ in methods:
                del attributes[name]
                attributes.update({name: original} if original else {})

    task.forward = forward  # type: ignore[method-assign, assignment]


def _compiler(options: bool | Mapping[str, Any]) -> Callable[[Any], Any]:
    torch.compiler.reset()  # or earlier stages would use up each function's few variants
    # Shapes that turn dynamic on the way would make a resumed run round unlike an unbroken one.
    arguments = {"dynamic": False, **(options if isinstance(options, Mapping) else {})}

    def compiler(method: Any) -> Any:
        try:
            return torch.compile(method, **arguments)
        except RuntimeError as error:
            raise PcsslError(f"torch.compile refuses {options}: {first_line(error)}") from error

    return compiler


def _parts(module: nn.Module) -> Iterator[nn.Module]:
    for part in module.modules():
        yield from _parts(part.network) if isinstance(part, Frozen) else [part]
