"""Pictures of a config's training samples, before and after augmentation."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pcssl.datasets import SeededSampler, collate
from pcssl.datasets.transforms import Augmentation, Compose
from pcssl.errors import require_positive
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.settings.trees import children
from pcssl.visualization.figures import plain_text, write_png
from pcssl.visualization.samples import sample_grid

from ..files.outputs import OutputGuard
from .config import load_stage, training_data


def browse(
    config: str | Path,
    out: str | Path = "samples.png",
    *,
    cfg_options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    stage: str | None = None,
    samples: int = 4,
    views: int = 3,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Draw training samples to the PNG `out`: a row for each, as loaded and then augmented.

    Every list of augmentations in the model's config is applied on its own, under its key's name.
    `config`, `cfg_options`, `data` and `stage` are as for `load_config`.

    Args:
        samples: The number of rows.
        views: The number of random views for each list of augmentations.
        seed: Decides the samples and the views.
        overwrite: Also replace a file that this command did not write.
    """
    require_positive(samples=samples, views=views)
    output = OutputGuard("browse", overwrite, [config]).file(out, ".png")
    planned = load_stage(config, cfg_options, data, stage)
    dataset = training_data(planned, config)
    keys = list(SeededSampler(dataset, seed))[:samples]
    batch = collate([dataset[key] for key in keys])
    generator = BatchGenerator(seed, batch.indices)
    columns = [("as loaded", batch)]
    for key, configs in _augmentation_lists(planned.config["model"], "model"):
        augment = Compose(configs, key)
        columns += [(key.removeprefix("model."), augment(batch, generator)) for _ in range(views)]
    with plain_text(), output.writing():
        write_png(output.path, sample_grid(columns, dataset.classes))
    return output.path


def _augmentation_lists(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    steps = node if isinstance(node, list | tuple) else [node]
    if steps and all(TRANSFORMS.class_of(step, Augmentation) for step in steps):
        yield key, steps
    else:
        for name, child in children(node).items():
            yield from _augmentation_lists(child, f"{key}.{name}")
