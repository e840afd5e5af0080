"""`torch.compile` for a task's networks. Its random draws and look-ups stay in Python."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from pcssl.errors import PcsslError, first_line
from pcssl.models.tasks import Task
from pcssl.models.teachers import Frozen


def compile_parts(task: Task, options: bool | Mapping[str, Any]) -> None:
    """Compile every part's `compiled_methods`, with these arguments of `torch.compile`.

    They serve only the task's training passes, so that scores and caches do not depend on them.
    """
    if options is False:
        return
    from torch._dynamo.exc import BackendCompilerFailed

    torch.compiler.reset()  # or earlier stages would use up each function's few variants
    # Shapes that turn dynamic on the way would make a resumed run round unlike an unbroken one.
    arguments = {"dynamic": False, **({} if options is True else options)}
    try:
        compiler = partial(torch.compile, **arguments)
        methods = [
            (vars(part), name, vars(part).get(name), compiler(getattr(part, name)))
            for part in _parts(task)
            for name in getattr(part, "compiled_methods", ())
        ]
    except RuntimeError as error:
        raise PcsslError(f"torch.compile refuses {options}: {first_line(error)}") from error
    plain = task.forward

    def forward(*inputs: Any) -> Any:
        for attributes, name, _, compiled in methods:
            attributes[name] = compiled
        try:
            return plain(*inputs)
        except BackendCompilerFailed as error:
            raise PcsslError(
                f"torch.compile failed ({first_line(error)}). It needs a C++ compiler. Install "
                "one, or set compile=False."
            ) from error
        finally:
            for attributes, name, original, _ in methods:
                del attributes[name]
                attributes.update({name: original} if original else {})

    task.forward = forward  # type: ignore[method-assign, assignment]


def _parts(module: nn.Module) -> Iterator[nn.Module]:
    for part in module.modules():
        yield from _parts(part.network) if isinstance(part, Frozen) else [part]
