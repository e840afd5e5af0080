"""What a step came to. Its numbers stay on the device until they are asked for."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import isfinite

import torch
from torch import Tensor

from pcssl.runtime.collectives import all_gather_object, all_reduce_sum, world_size
from pcssl.runtime.devices import fetch, send

_CHECKED = ("loss", "normalisation statistic", "gradient")


class Verdict:
    """Of one optimiser's turn, and the same on every rank.

    Args:
        values: This rank's share of each of the task's values.
        losses: Of each of its passes.
        samples: The ids in each of them.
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
            torch.stack([send(each, losses.device).float() for each in numbers])
        )
        self._read = fetch(self._totals)

    @property
    def finite(self) -> Tensor:
        """On the device."""
        return self._totals[: len(_CHECKED)].isfinite().all()

    @property
    def fault(self) -> str:
        """What is not finite."""
        totals = zip(_CHECKED, self._read(), strict=False)
        return next((name for name, total in totals if not isfinite(total)), "")

    def means(self) -> dict[str, float]:
        _, _, norm, *totals = self._read()
        return {**dict(zip(self._names, totals, strict=True)), "grad_norm": norm / world_size()}

    def suspects(self) -> list[str]:
        """The samples of the passes whose loss is not finite, or else all. All ranks call this."""
        own = list(zip(self._samples, self._losses.isfinite().tolist(), strict=True))
        found = [
            (name, ok) for share in all_gather_object(own) for names, ok in share for name in names
        ]
        return [name for name, ok in found if not ok] or [name for name, _ in found]


class Outcome(Mapping[str, float]):
    """The task's values as means over the whole batch, but for those of a skipped turn."""

    def __init__(self, verdicts: Mapping[str, Verdict]) -> None:
        self._verdicts = verdicts

    @property
    def skipped(self) -> Verdict | None:
        return next((each for each in self._verdicts.values() if each.fault), None)

    @cached_property
    def _means(self) -> dict[str, float]:
        turns = {name: each.means() for name, each in self._verdicts.items() if not each.fault}
        if len(self._verdicts) == 1 or not turns:
            return next(iter(turns.values()), {})
        named = {f"{name}.{key}": own[key] for name, own in turns.items() for key in own}
        return named | {"loss": sum(own["loss"] for own in turns.values())}

    def __getitem__(self, name: str) -> float:
        return self._means[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._means)

    def __len__(self) -> int:
        return len(self._means)
