"""What a report panel is given, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset
from pcssl.datasets.loading import batches_of, collate
from pcssl.evaluation import ScoreKind
from pcssl.models import Encoder
from pcssl.runtime.devices import default_device
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointBatch

_SHOWN_SAMPLES = 1200


class Panel(NamedTuple):
    """One section of the report."""

    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True, eq=False)
class StageView:
    """One finished stage: its checkpoint, its curves and the details of its scores."""

    name: str
    final_file: Path
    history: Mapping[str, Sequence[Sequence[float]]]  # curve name to (step, value) pairs
    details: Mapping[str, Any]  # of its scores
    dataset: PointDataset  # what the stage trained on
    is_control: bool = False

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint.load(self.final_file)

    def examples(self, count: int = 8) -> PointBatch:
        """A few training clouds, the same for every panel."""
        chosen = derive_rng("examples").permutation(len(self.dataset))[:count].tolist()
        return collate([self.dataset[index] for index in chosen])


@dataclass(frozen=True, eq=False)
class RunView:
    """A finished run, in its first trial."""

    name: str
    metrics: Mapping[str, float]
    facts: Mapping[str, str]
    stages: Sequence[StageView]
    output: StageView
    dataset: PointDataset  # whose features are shown: the scored split, if there is one
    verdict: str = ""
    # The direction and unit of the scores that are not plain percentages.
    kinds: Mapping[str, ScoreKind] = field(default_factory=dict)

    @property
    def has_scenes(self) -> bool:
        return self.dataset.preprocessing.window is not None

    @cached_property
    def shown(self) -> list[int]:
        """The indices of the samples whose features are shown."""
        return derive_rng("shown").permutation(len(self.dataset))[:_SHOWN_SAMPLES].tolist()

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        """Their standardised features, under `untrained` and `trained`."""
        from sklearn.preprocessing import StandardScaler

        features = {}
        for name, trained in (("untrained", False), ("trained", True)):
            encoder = Encoder(self.output.checkpoint, trained=trained).to(default_device())
            raw = torch.cat(
                [encoder.embed_batch(batch) for batch in batches_of(self.dataset, self.shown)]
            )
            features[name] = StandardScaler().fit_transform(raw.numpy())
        return features
