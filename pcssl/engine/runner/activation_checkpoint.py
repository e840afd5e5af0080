"""Activation checkpointing. MMEngine's counts a batch twice in the normalisation statistics."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from pcssl.errors import PcsslError, suggest
from pcssl.models.tasks import Task
from pcssl.runtime.progress import logger


def recompute_activations(
    task: Task, names: bool | str | Sequence[str] | None, compiled: bool = False
) -> None:
    """Checkpoint the named modules, or with True the backbone's children; lists by element."""
    if isinstance(names, str | list | tuple):
        paths = [names] if isinstance(names, str) else names
        named = {str(name): _find(task, str(name)) for name in paths}
        if not compiled:  # its hooks would give the first pass a graph of its own
            _warn_of_uncalled(task, named)
        modules = list(named.values())
    else:
        modules = list(task.backbone.children()) if names else []
    for module in dict.fromkeys(_flatten_lists(modules)):
        module.forward = partial(_recomputed, module, module.forward)


def _recomputed(module: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_compiling():  # a compiled graph changes its buffers once anyway
        kwargs["context_fn"] = lambda: (nullcontext(), _on_copies_of_buffers(module))
    return checkpoint(forward, *args, use_reentrant=False, **kwargs)


def _warn_of_uncalled(task: Task, named: Mapping[str, nn.Module]) -> None:
    """Warn of a named module whose layers are used one by one, without a call to it."""
    called: set[str] = set()
    hooks = [
        element.register_forward_hook(lambda *_, name=name: called.add(name))
        for name, module in named.items()
        for element in _flatten_lists([module])
    ]

    def check(*_: object) -> None:
        for hook in hooks:
            hook.remove()
        for name in sorted(named.keys() - called):
            logger.warning(
                f"Warning: activation_checkpointing saves nothing in {name}, which the first pass "
                "did not call. Name the module that holds it."
            )

    hooks.append(task.register_forward_hook(check))


def _flatten_lists(modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
    for module in modules:
        is_list = isinstance(module, nn.ModuleList | nn.ModuleDict)
        yield from _flatten_lists(module.children()) if is_list else [module]


def _find(task: Task, name: str) -> nn.Module:
    try:
        module = attrgetter(name)(task)
    except AttributeError:
        module = None
    if not isinstance(module, nn.Module):
        known = [path for path, _ in task.named_modules() if path and path.count(".") < 2]
        raise PcsslError(
            f"activation_checkpointing names {name!r}, which is no module. {suggest(name, known)}"
        )
    if module is task.backbone:
        raise PcsslError(
            "activation_checkpointing names the whole backbone, which would save nothing. Name its "
            "parts, such as backbone.blocks, or set it to True."
        )
    return module


@contextmanager
def _on_copies_of_buffers(module: nn.Module) -> Iterator[None]:
    originals = [
        (owner, name, buffer)
        for owner in module.modules()
        for name, buffer in owner.named_buffers(recurse=False)
    ]
    for owner, name, buffer in originals:
        setattr(owner, name, buffer.clone())
    try:
        yield
    finally:
        for owner, name, buffer in originals:
            setattr(owner, name, buffer)
