"""The contract for ways of scoring a checkpoint. A config's `evaluation` names one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset
from pcssl.datasets.subsets import count_shared
from pcssl.datasets.transforms import TransformConfigs
from pcssl.registry import PROTOCOLS
from pcssl.runtime.collectives import on_main


@dataclass(frozen=True)
class Scores:
    """What goes into `metrics.json` and `details.json`."""

    metrics: dict[str, float] = field(default_factory=dict)  # in percent
    details: dict[str, Any] = field(default_factory=dict)  # by class, for the report


class Protocol:
    """A way of scoring a checkpoint on some data."""

    test: PointDataset | None  # None if the data has nothing to score
    fitted_on: Sequence[PointDataset] = ()  # what the protocol itself learns from
    pools_folds = False  # whether `pooled` takes the place of the mean over folds

    def check(self, model: Mapping[str, Any], trained_on: PointDataset) -> None:
        """Refuse, before it is trained, a model that could not be scored."""

    def score(self, checkpoint: Checkpoint, source: str) -> Scores:
        raise NotImplementedError

    def pooled(self, details: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """The scores of all folds together, from the details of each."""
        raise NotImplementedError

    def datasets(self) -> dict[str, PointDataset]:
        """All that it reads, by role."""
        fitted = {"fitting": self.fitted_on[0]} if self.fitted_on else {}
        return fitted if self.test is None else {**fitted, "scored": self.test}

    def count_passed(self, epochs: int) -> int:
        """How many clouds it will pass through a network, for a training of so many epochs."""
        return 0 if self.test is None else len(self.test)

    def count_seen(self, *trained_on: PointDataset) -> int:
        """How many of the scored clouds are also among those that were learned from."""
        test, seen = self.test, [*self.fitted_on, *trained_on]
        return on_main(lambda: count_shared(test, *seen)) if test is not None and seen else 0


def build_protocol(config: Mapping[str, Any], preprocessing: TransformConfigs) -> Protocol:
    """The protocol that a config's `evaluation` names, with its data read."""
    # These two tell the training loop when and on which split to score.
    config = {key: config[key] for key in config if key not in ("interval", "monitor_on")}
    return PROTOCOLS.build_as(Protocol, config, "evaluation", preprocessing=preprocessing)
