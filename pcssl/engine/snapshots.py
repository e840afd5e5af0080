"""Taking back what a step did to a task's tensors."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

Slot = tuple[nn.Module, str]  # a tensor's owner and its name there, since it may be replaced


def stored_buffers(task: nn.Module) -> dict[str, Tensor]:
    """The tensors of its checkpoint that are no weights: statistics, queues and the like."""
    stored = task.state_dict()
    return {name: buffer for name, buffer in task.named_buffers() if name in stored}


def slots_of(task: nn.Module, keys: Iterable[str]) -> list[Slot]:
    paths = (key.rpartition(".") for key in keys)
    return [(task.get_submodule(owner), name) for owner, _, name in paths]


class Snapshot:
    def __init__(self, slots: Sequence[Slot]) -> None:
        self._saved = [(*slot, getattr(*slot).detach().clone()) for slot in slots]

    def restore(self) -> None:
        for module, name, value in self._saved:
            setattr(module, name, value.clone())

    @torch.no_grad()
    def restore_unless(self, keep: Tensor) -> None:
        """The device decides, so that the host need not wait."""
        for module, name, value in self._saved:
            present = getattr(module, name)
            if present.shape != value.shape or present.dtype != value.dtype:
                setattr(module, name, present if keep else value)
            elif isinstance(present, nn.Parameter):
                torch.where(keep, present, value, out=present)
            else:
                setattr(module, name, present.where(keep, value))
