"""Run `pcssl train` with these arguments, and tell how its stages' time is spent.

Usage: python benchmarks/overhead.py RECIPE [--data PATH …]

The time is that of the host, so the shares hold for a CPU. Pictures that are drawn or read during
a step count as loading. All repeats of a stage are added up.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import wraps
from time import perf_counter
from typing import Any

from tabulate import tabulate
from torch.utils.data.dataloader import _BaseDataLoaderIter

from pcssl import cli
from pcssl.engine import TrainLoop
from pcssl.engine.runner.train_step import Stepper
from pcssl.models.tasks import Task
from pcssl.models.teachers import Pictures

LOADING, AUGMENTATION, HOOKS, LEARNING = "Loading", "Augmentation", "Logging and hooks", "Learning"


class Clock:
    """Gives each moment to the innermost of the timed calls."""

    def __init__(self) -> None:
        self.stages: dict[str, Counter[str]] = defaultdict(Counter)
        self.open: list[str] = []
        self.last = 0.0

    def lap(self) -> None:
        now = perf_counter()
        if self.open:
            self.spent[self.open[-1]] += now - self.last
        self.last = now

    def time(self, owner: type, name: str, kind: str) -> None:
        method: Callable[..., Any] = getattr(owner, name)

        @wraps(method)
        def timed(instance: Any, *args: Any) -> Any:
            if owner is TrainLoop:
                self.spent: Any = self.stages[instance.runner.stage.name]
            elif not self.open:
                return method(instance, *args)
            self.lap()
            self.open.append(kind)
            try:
                return method(instance, *args)
            finally:
                self.lap()
                self.open.pop()

        setattr(owner, name, timed)


def main() -> None:
    clock = Clock()
    clock.time(TrainLoop, "run_epoch", HOOKS)
    clock.time(_BaseDataLoaderIter, "__next__", LOADING)
    clock.time(Pictures, "pick", LOADING)
    clock.time(Task, "augment", AUGMENTATION)
    clock.time(Stepper, "step", LEARNING)
    status = cli.main(["train", *sys.argv[1:]])
    rows = [
        {"Stage": stage, "Seconds": f"{spent.total():,.0f}"}
        | {kind: f"{spent[kind] / spent.total():.1%}" for kind in (LOADING, AUGMENTATION, HOOKS)}
        | {"Together": f"{1 - spent[LEARNING] / spent.total():.1%}"}
        for stage, spent in clock.stages.items()
    ]
    print(tabulate(rows, "keys", "pipe"))
    sys.exit(status)


if __name__ == "__main__":
    main()
