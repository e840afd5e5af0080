"""Taking back what a step did to a task's tensors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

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
        self._slots, self._tensors = slots, [getattr(*slot) for slot in slots]
        self._shapes = [tensor.shape for tensor in self._tensors]
        # One flat copy for each type, so that a GPU gets a few launches and not one a tensor.
        groups = defaultdict(list)
        for place, tensor in enumerate(self._tensors):
            groups[tensor.dtype, tensor.device].append(place)
        self._copies = [(places, self._flat(places)) for places in groups.values()]

    def _flat(self, places: Sequence[int]) -> Tensor:
        with torch.no_grad():
            return torch.cat([self._tensors[place].reshape(-1) for place in places])

    def _parts(self, places: Sequence[int], flat: Tensor) -> list[Tensor]:
        shapes = [self._shapes[place] for place in places]
        return list(map(Tensor.view, flat.split([shape.numel() for shape in shapes]), shapes))

    def _saved(self) -> Iterator[tuple[Slot, Tensor, Tensor]]:
        for places, flat in self._copies:
            for place, value in zip(places, self._parts(places, flat), strict=True):
                yield self._slots[place], self._tensors[place], value

    @torch.no_grad()
    def restore(self) -> None:
        for slot, tensor, value in self._saved():
            setattr(*slot, tensor.copy_(value) if tensor.shape == value.shape else value.clone())

    @torch.no_grad()
    def restore_unless(self, keep: Tensor) -> None:
        """Restore if the scalar `keep` is false, without waiting for the device to compute it."""
        held = zip(self._slots, self._tensors, self._shapes, strict=True)
        if all(getattr(*slot) is tensor and tensor.shape == shape for slot, tensor, shape in held):
            for places, flat in self._copies:
                chosen = self._parts(places, self._flat(places).where(keep, flat))
                torch._foreach_copy_([self._tensors[place] for place in places], chosen)
            return
        for slot, tensor, value in self._saved():
            present = getattr(*slot)
            if present.shape != value.shape or present.dtype != value.dtype:
                setattr(*slot, present if keep else value.clone())
            elif present is tensor:
                torch.where(keep, present, value, out=present)
            else:
                setattr(*slot, present.where(keep, value))
