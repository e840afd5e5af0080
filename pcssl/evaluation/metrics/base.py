"""Metrics that a config adds to a protocol, as `evaluation.metrics`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from pcssl.datasets.base import PointDataset, Sample
from pcssl.errors import PcsslError
from pcssl.registry import METRICS
from pcssl.runtime.collectives import gather_shards, shard

from .direction import ScoreKind

MetricConfigs = Sequence[Mapping[str, Any]]


class Metric:
    """Scores one kind of output: `process` sees each sample, and `compute_metrics` sums up."""

    # The protocol's output that `process` gets, such as `label`, `features` or `boxes`.
    needs: ClassVar[str] = "label"
    # Each key that `compute_metrics` returns, with its direction and unit.
    kinds: Mapping[str, ScoreKind] = {}
    # The names behind the class numbers in samples and outputs. The protocol sets this.
    classes: Sequence[str] = ()

    def process(self, sample: Sample, output: Any) -> Any:
        """What to keep of one sample. It must be picklable, since ranks exchange it."""
        raise NotImplementedError

    def compute_metrics(self, results: list[Any]) -> Mapping[str, float]:
        """The scores, from what `process` returned for every sample, in the dataset's order."""
        raise NotImplementedError


class Evaluator:
    """The metrics that a config adds to one protocol.

    Each method skips the metrics that need an output which it is not given.

    Args:
        outputs: The outputs that the protocol offers.
    """

    def __init__(self, configs: MetricConfigs, outputs: Collection[str]) -> None:
        self.metrics = [
            METRICS.build_as(Metric, config, "evaluation.metrics") for config in configs
        ]
        self.kinds: dict[str, ScoreKind] = {}
        for metric in self.metrics:
            name = type(metric).__name__
            if metric.needs not in outputs:
                raise PcsslError(
                    f"{name} needs the output {metric.needs!r}, and this evaluation.type offers "
                    f"{', '.join(outputs) or 'none'}. Remove it from evaluation.metrics."
                )
            if not metric.kinds:
                raise PcsslError(
                    f"{name} does not declare its scores. In that class, set kinds = "
                    '{"NAME": ScoreKind(higher_is_better=..., unit=...)}.'
                )
            if repeated := self.kinds.keys() & metric.kinds.keys():
                raise PcsslError(
                    f"Two of evaluation.metrics report {min(repeated)}. Remove one, or rename it."
                )
            self.kinds |= metric.kinds

    def needs(self, output: str) -> bool:
        return any(metric.needs == output for metric in self.metrics)

    def process(self, sample: Sample, classes: Sequence[str], **outputs: Any) -> dict[int, Any]:
        """One sample's result for each metric, by the metric's position."""
        results = {}
        for position, metric in enumerate(self.metrics):
            if metric.needs in outputs:
                metric.classes = classes
                results[position] = metric.process(sample, outputs[metric.needs])
        return results

    def compute(
        self, results: Sequence[Mapping[int, Any]], classes: Sequence[str]
    ) -> dict[str, float]:
        """The scores, from what `process` returned on all ranks."""
        scores: dict[str, float] = {}
        for position in results[0]:
            metric = self.metrics[position]
            metric.classes = classes
            scores |= dict(metric.compute_metrics([result[position] for result in results]))
        return {key: float(value) for key, value in scores.items()}

    def score(
        self, dataset: PointDataset, classes: Sequence[str] = (), **outputs: Any
    ) -> dict[str, float]:
        """`process` and `compute` in one, for outputs with an entry for each of the samples.

        All ranks must call this. Labels are renumbered to index `classes`, if there are any.
        """
        if not any(map(self.needs, outputs)):
            return {}
        results = []
        for index in shard(range(len(dataset))):
            sample = dataset[index]
            if classes and sample.label is not None:
                sample = sample._replace(label=classes.index(dataset.classes[sample.label]))
            rows = {name: values[index] for name, values in outputs.items()}
            results.append(self.process(sample, classes, **rows))
        return self.compute(gather_shards(results), classes)
