"""Train the quickstart for many times its steps, and print its resident memory along the way.

Usage: python benchmarks/memory_growth.py [FACTOR]
"""

import sys
from collections import defaultdict
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from mmengine.hooks import Hook

from pcssl.apis import train
from pcssl.engine.config.loading import find_config, load_config
from pcssl.registry import HOOKS

RECIPE = "pointsd/quickstart"
MEGABYTES: defaultdict[str, list[float]] = defaultdict(list)


@HOOKS.register_module()
class NoteMemory(Hook):
    def after_train_iter(self, runner: Any, **step: Any) -> None:
        MEGABYTES[runner.stage.name].append(psutil.Process().memory_info().rss / 1e6)


def main() -> None:
    factor = int(sys.argv[1]) if sys.argv[1:] else 20
    options: dict[str, Any] = {
        f"stages.{name}.train_cfg.max_epochs": factor * stage["train_cfg"]["max_epochs"]
        for name, stage in load_config(find_config(RECIPE), {})["stages"].items()
    }
    options |= {"custom_hooks": [{"type": "NoteMemory"}], "evaluation": None}
    with TemporaryDirectory() as folder:
        train(RECIPE, work_dir=folder, cfg_options=options)
    for name, sizes in MEGABYTES.items():
        tenth = len(sizes) // 10
        medians = [f"{median(sizes[part * tenth :][:tenth]):.0f}" for part in range(10)]
        print(f"{name}: {len(sizes)} steps; median MB in each tenth: {' '.join(medians)}")


if __name__ == "__main__":
    main()
