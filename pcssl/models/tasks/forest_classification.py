"""Classification by a network and a forest, with calibrated scores and a flag for the unknown."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pcssl.checkpoint import Checkpoint, damaged
from pcssl.datasets import PointDataset
from pcssl.datasets.loading import batches_of
from pcssl.datasets.reuse import reused
from pcssl.datasets.subsets import most_of_each_class
from pcssl.datasets.transforms import AlignAxes
from pcssl.errors import PcsslError, require_choice, require_positive, require_share
from pcssl.models.calibration import fit_weights, threshold_above
from pcssl.models.forest import Forest
from pcssl.models.object_features import CHANNELS, WIDTHS, choose_groups, describe, features_of
from pcssl.models.templates import Templates
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast, send
from pcssl.structures import BackboneOutput, PointBatch

from .classification import Classification

_EXAMPLES = 400  # of each class, for the forest
_REMEMBERED = 1000  # training objects, from which a new one's distance is measured
_FLOOR = 0.01  # under the forest's probabilities, so that it cannot rule a class out alone
_CAPPED = 0.25  # the network's weight over the forest's, where it may have learned by heart
_NEVER = 1e4  # a threshold that no object reaches
_MEANINGS = {
    "size": "size",
    "count": "the number of points",
    "intensity": "intensity",
    "color": "colour",
    "heading": "the heading",
}


@MODELS.register_module()
class ForestClassification(Classification):
    """A network and a forest on hand-made features, whose log-probabilities are added.

    Cross-validation chooses the features, weighs the two so that the scores are calibrated, and
    sets the threshold from which an object is flagged as of no known class.

    Args:
        features: The groups of features: any of `box`, `shape`, `heading`, `size`, `count`,
            `intensity` and `color`. The network reads the last four too. By default the labels
            choose.
        remembered: The number of training objects whose features are kept. It follows from the
            data.
        templates: Add a third member, which turns an object to fit the remembered ones. By default
            it is added with `--orientation any`.
        trees: The number of trees.
        unknown_share: The share of known objects that is flagged. With 0, none is.
        cross_validation: If false, one network is trained and not up to six. The members then
            weigh the same, the scores are not calibrated, and nothing is flagged.
    """

    exports: ClassVar[Mapping[str, str]] = {
        "logits": "for the metadata's classes; their softmax is the scores",
        "unknown": "above 0 for an object that seems to be of none of them",
    }

    weights: Tensor  # of the members' log-probabilities
    threshold: Tensor
    center: Tensor
    inverse_scale: Tensor
    known: Tensor  # standardised features of training objects

    def __init__(
        self,
        features: Sequence[str],
        remembered: int,
        templates: bool = False,
        trees: int = 200,
        unknown_share: float = 0.05,
        cross_validation: bool = True,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(remembered=remembered)
        require_share(unknown_share=unknown_share)
        if not features:
            raise PcsslError("model.features is empty. Remove it, for the labels to choose.")
        for name in features:
            require_choice("model.features", name, WIDTHS)
        self.features = [name for name in WIDTHS if name in features]
        self.unknown_share, self.cross_validates = unknown_share, cross_validation
        width = sum(WIDTHS[name] for name in self.features)
        self.forest = Forest(width, self.num_classes, trees)
        self.forest_seed = int(torch.randint(2**31, (), device="cpu"))
        self.templates = Templates(remembered, self.num_classes) if templates else None
        self.members = ("network", "forest", "templates")[: 2 + templates]
        # The backbone sees a cloud's shape. What it cannot see is added to its pooled vector.
        self.unseen_width = sum(WIDTHS[name] for name in self.features if name in CHANNELS)
        if self.unseen_width:
            pooled = self.backbone.pooled_width
            self.unseen = nn.Sequential(
                nn.Linear(self.unseen_width, pooled), nn.GELU(), nn.Linear(pooled, pooled)
            )
        self.register_buffer("weights", torch.ones(len(self.members)))
        self.register_buffer("threshold", torch.tensor(_NEVER))
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("inverse_scale", torch.ones(width))
        self.register_buffer("known", torch.zeros(remembered, width))

    @property
    def channels(self) -> dict[str, int]:
        return super().channels | {n: CHANNELS[n] for n in self.features if n in CHANNELS}

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        config = super().complete_config(config, dataset)
        if config.get("features") is None:
            key = ("features", id(dataset.preprocessing), dataset.rows.tolist())
            config["features"] = reused(key, lambda: choose_groups(dataset))
        if config.get("templates") is None:
            config["templates"] = AlignAxes("any") in dataset.preprocessing.transforms
        return config | {"remembered": min(len(dataset), _REMEMBERED)}

    def check_checkpoint(self, checkpoint: Checkpoint, source: str | Path) -> None:
        super().check_checkpoint(checkpoint, source)
        if not self.forest.is_sound():
            raise damaged(source, "its forest has a path that ends in no leaf")

    def prepare(self, dataset: PointDataset) -> None:
        def inputs(samples: PointDataset) -> Tensor:
            groups = features_of(samples)
            if missing := [name for name in self.features if name not in groups]:
                raise PcsslError(f"model.features has {missing[0]}, which some clouds lack.")
            return torch.cat([groups[name] for name in self.features], dim=1)

        drawn = most_of_each_class(dataset, _EXAMPLES)
        assert drawn.labels is not None
        examples = inputs(drawn)
        self.forest.fit_objects(examples.numpy(), drawn.labels, self.forest_seed)
        center = examples.median(dim=0).values
        scale = (examples - center).abs().mean(dim=0)
        self.center.copy_(center)
        self.inverse_scale.copy_(scale.reciprocal().where(scale > 1e-4 * center.abs(), 0))
        self.examples = self._standardized(send(inputs(dataset), self.center.device))
        room, few = len(self.known), dataset
        if len(dataset) > room:
            few = most_of_each_class(dataset, max(1, room // self.num_classes))
        kept = inputs(few)[torch.arange(room) % len(few)]
        self.known.copy_(self._standardized(send(kept, self.center.device)))
        if self.templates is not None:
            batches = batches_of(few, range(len(few)))
            grids = torch.cat([describe(batch, ["gradients"])["gradients"] for batch in batches])
            self.templates.fit(grids[:room], torch.tensor(few.labels)[:room])

    def _standardized(self, features: Tensor) -> Tensor:
        """Far values count by their logarithm, and a feature that never varied not at all."""
        return ((features - self.center) * self.inverse_scale).asinh()

    def _network(self, pooled: Tensor, standardized: Tensor) -> Tensor:
        if self.unseen_width:
            pooled = pooled + self.unseen(standardized[:, -self.unseen_width :])
        return self.head(pooled)

    def evidence(self, view: PointBatch, output: BackboneOutput | None = None) -> Tensor:
        """`[B, members × classes + 1]`: the members' log-probabilities, then the strangeness.

        That is the logarithm of the distance from the nearest training object, in features.
        """
        features = torch.cat(list(describe(self.upright(view), self.features).values()), dim=1)
        standardized = self._standardized(features)
        network = self._network((output or self.backbone(view)).pooled, standardized)
        members = [network.log_softmax(dim=1), (self.forest(features) + _FLOOR).log()]
        if self.templates is not None:
            with autocast(features.device, torch.float32):
                grids = describe(self.upright(view), ["gradients"])["gradients"]
                members.append(self.templates(grids))
        squared = (standardized[:, None] - self.known).square().mean(dim=2).amin(1, keepdim=True)
        return torch.cat([*members, (squared + 1e-3).log() / 2], dim=1)

    def _members(self, evidence: Tensor) -> Tensor:
        return evidence[:, :-1].unflatten(1, (len(self.members), self.num_classes))

    def _vote(self, evidence: Tensor) -> Tensor:
        return (self._members(evidence) * self.weights[:, None]).sum(dim=1)

    def _logits(self, evidence: Tensor) -> Tensor:
        return self._vote(evidence).log_softmax(dim=1)

    def _novelty(self, evidence: Tensor) -> Tensor:
        """High for an object far from all known ones, or whose best class a member doubts."""
        return evidence[:, -1] - 2 * self._vote(evidence).amax(dim=1) / self.weights.sum()

    def calibrate(self, evidence: Tensor, labels: np.ndarray) -> str:
        """Fit to the `evidence` of copies that had not learned these labels, and say the result."""
        members, truth = self._members(evidence), torch.from_numpy(labels)
        weights = fit_weights(members, truth)
        # A network recognises other scans of a specimen that it has learned. Where the details of
        # shape do not help the forest, that is the likely source of the network's lead.
        if "shape" not in self.features and weights[0] > _CAPPED * weights[1]:
            mixtures = torch.eye(len(self.members))
            mixtures[0, :2] = torch.tensor([_CAPPED, 1])
            weights = fit_weights(mixtures @ members, truth) @ mixtures
        self.weights.copy_(weights)
        if self.unknown_share:
            novelty = self._novelty(evidence.to(self.weights.device))
            self.threshold.copy_(threshold_above(novelty, self.unknown_share))
        right = (labels == members.argmax(2).numpy().T).mean(1)
        results = zip(self.members, right, weights, strict=True)
        used = [meaning for name, meaning in _MEANINGS.items() if name in self.features]
        return (
            f"besides shape, the model uses {', '.join(used) or 'nothing'}. On {len(labels)} "
            "clouds held out in turn: "
            + ", ".join(f"{name} {share:.0%} right, weight {w:.2f}" for name, share, w in results)
        )

    def logits(self, view: PointBatch) -> Tensor:
        """In training, the network's alone, with the features of the unaugmented clouds."""
        if not self.training:
            return self._logits(self.evidence(view))
        examples = self.examples[send(view.indices, self.examples.device)]
        return self._network(self.backbone(view).pooled, examples)

    def answers(self, view: PointBatch) -> Tensor:
        return self.answers_from(self.evidence(view))

    def answers_from(self, evidence: Tensor) -> Tensor:
        unknown = (self._novelty(evidence) - self.threshold).clamp(min=-10)
        return torch.cat([self._logits(evidence), unknown[:, None]], dim=1)

    def export_from(self, view: PointBatch, output: BackboneOutput) -> tuple[Tensor, ...]:
        answers = self.answers_from(self.evidence(view, output))
        return answers[:, :-1], answers[:, -1]

    def logits_by_member(self, view: PointBatch) -> Tensor:
        evidence = self.evidence(view)
        return torch.cat([self._logits(evidence)[:, None], self._members(evidence)], dim=1)
