"""The results of a step. They stay on the device until they are read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from math import isfinite

import torch
from torch import Tensor

from pcssl.runtime.collectives import all_gather_object, all_reduce_sum, world_size
from pcssl.runtime.devices import fetch, send

_CHECKED = ("loss", "normalisation statistic", "gradient")


class StepCheck:
    """The all-reduced losses, gradient norm and finiteness of one optimiser's update.

    Args:
        values: This rank's share of each of the task's values.
        losses: The loss of each of this rank's micro-batches.
        samples: The sample ids in each of those micro-batches.
    """

    def __init__(
        self,
        values: Mapping[str, Tensor],
        losses: Tensor,
        largest_statistic: Tensor,
        gradient_norm: Tensor,
        samples: Sequence[Sequence[str]],
    ) -> None:
        self._names, self._losses, self._samples = list(values), losses, samples
        numbers = (losses.sum(), largest_statistic, gradient_norm, *values.values())
        self._totals = all_reduce_sum(
            torch.stack([send(number, losses.device).float() for number in numbers])
        )
        self._read = fetch(self._totals)

    @property
    def finite(self) -> Tensor:
        """A boolean scalar on the device."""
        return self._totals[: len(_CHECKED)].isfinite().all()

    @property
    def fault(self) -> str:
        """The name of the first quantity that is not finite. Empty if all are."""
        totals = zip(_CHECKED, self._read(), strict=False)
        return next((name for name, total in totals if not isfinite(total)), "")

    def means(self) -> dict[str, float]:
        _, _, norm, *totals = self._read()
        return {**dict(zip(self._names, totals, strict=True)), "grad_norm": norm / world_size()}

    def suspects(self) -> list[str]:
        """The samples of the passes whose loss is not finite, or else all. All ranks call this."""
        passes = list(zip(self._samples, self._losses.isfinite().tolist(), strict=True))
        passes = list(chain.from_iterable(all_gather_object(passes)))
        failed = [name for names, finite in passes if not finite for name in names]
        return failed or [name for names, _ in passes for name in names]


class StepOutput(Mapping[str, float]):
    """The task's values as means over the whole batch, leaving out skipped updates."""

    def __init__(self, checks: Mapping[str, StepCheck]) -> None:
        self._checks = checks

    @property
    def skipped(self) -> StepCheck | None:
        return next((check for check in self._checks.values() if check.fault), None)

    @property
    def finite(self) -> Tensor:
        """Whether no update was skipped, as a boolean scalar on the device."""
        return torch.stack([check.finite for check in self._checks.values()]).all()

    @cached_property
    def _means(self) -> dict[str, float]:
        updates = {name: check.means() for name, check in self._checks.items() if not check.fault}
        if len(self._checks) == 1 or not updates:
            return next(iter(updates.values()), {})
        named = {f"{name}.{key}": means[key] for name, means in updates.items() for key in means}
        return named | {"loss": sum(means["loss"] for means in updates.values())}

    def __getitem__(self, name: str) -> float:
        return self._means[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._means)

    def __len__(self) -> int:
        return len(self._means)
