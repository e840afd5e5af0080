"""The contract for ways of scoring a checkpoint. A config's `evaluation` names one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset
from pcssl.datasets.subsets import count_shared
from pcssl.datasets.transforms import TransformConfigs
from pcssl.registry import PROTOCOLS
from pcssl.runtime.collectives import on_main

from ..metrics.base import Evaluator
from ..metrics.direction import ScoreKind


@dataclass(frozen=True)
class Scores:
    """What goes into `metrics.json` and `details.json`.

    Args:
        metrics: The scores by name.
        details: Plain data for panels. The verdict reads `blocks`, the counts of points in spatial
            blocks; or else `right`, each cloud's share of right answers; or else `per_cloud`,
            which maps one score's name to each cloud's value.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)


class Protocol:
    """A way of scoring a checkpoint on some data."""

    # The direction and unit of each score that is not a percentage for which higher is better.
    kinds: ClassVar[Mapping[str, ScoreKind]] = {}
    # The outputs that it offers to the metrics of `evaluation.metrics`.
    outputs: ClassVar[tuple[str, ...]] = ()

    test: PointDataset | None  # None if the data has nothing to score
    fitted_on: Sequence[PointDataset] = ()  # what the protocol itself learns from
    pools_folds = False  # whether `pooled` takes the place of the mean over folds

    @classmethod
    def declared_kinds(cls) -> dict[str, ScoreKind]:
        """`kinds`, with whatever else the class says about its scores."""
        return dict(cls.kinds)

    def panels(self, checkpoint: Checkpoint) -> Sequence[str]:
        """The registered panels for the report of `pcssl test`."""
        return ()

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
    settings = protocol_settings(config)
    return PROTOCOLS.build_as(Protocol, settings, "evaluation", preprocessing=preprocessing)


def protocol_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config's `evaluation` without the keys that tell the training loop when to score."""
    return {key: config[key] for key in config if key not in ("interval", "monitor_on")}


def score_kinds(config: Mapping[str, Any] | None) -> dict[str, ScoreKind]:
    """The directions and units that a config's `evaluation` declares. Reads no data."""
    if not config:
        return {}
    protocol = PROTOCOLS.resolve(protocol_settings(config))
    return protocol.declared_kinds() | Evaluator(config.get("metrics", ()), protocol.outputs).kinds
