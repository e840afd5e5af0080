"""Taking back what a step did to a task's tensors."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

Slot = tuple[nn.Module, str]  # a tensor's owner and its name there, since it may be replaced


def stored_buffers(task: nn.Module) -> dict[str, Tensor]:
    """The buffers that its state dict holds: running statistics, queues and the like."""
    stored = task.state_dict()
    return {name: buffer for name, buffer in task.named_buffers() if name in stored}


def slots_of(task: nn.Module, keys: Iterable[str]) -> list[Slot]:
    paths = (key.rpartition(".") for key in keys)
    return [(task.get_submodule(owner), name) for owner, _, name in paths]


def all_slots(task: nn.Module) -> list[Slot]:
    return slots_of(task, dict((*task.named_parameters(), *task.named_buffers())))


class Snapshot:
    """Tensors are restored in place, since modules may share them and CUDA graphs hold them."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        tensors = [getattr(*slot) for slot in slots]
        copies = [tensor.detach().clone() for tensor in tensors]
        self._saved = list(zip(slots, tensors, copies, strict=True))

    @torch.no_grad()
    def restore(self) -> None:
        for slot, tensor, value in self._saved:
            setattr(*slot, tensor.copy_(value) if tensor.shape == value.shape else value.clone())

    @torch.no_grad()
    def restore_unless(self, keep: Tensor) -> None:
        """Restore if the scalar `keep` is false, without waiting for the device to compute it."""
        for slot, tensor, value in self._saved:
            present = getattr(*slot)
            if present.shape != value.shape or present.dtype != value.dtype:
                setattr(*slot, present if keep else value)
            elif present is tensor:
                torch.where(keep, present, value, out=present)
            else:
                setattr(*slot, present.where(keep, value))
