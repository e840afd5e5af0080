"""ACT's second stage: predict the teacher's features of hidden patches."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.models.backbones import Backbone
from pcssl.models.heads.patches import MaskedDecoder
from pcssl.models.initialization import init_linear_layers
from pcssl.models.tasks import MaskingTask
from pcssl.models.tasks.masking import Masked
from pcssl.models.teachers import Frozen
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, Patches, PointBatch, Sketch

from .prompting import PromptedDVAE


@MODELS.register_module()
class FeatureDecoder(MaskedDecoder):
    """A Transformer that predicts a vector for each masked patch.

    Args:
        in_width, out_width: Widths of the encoder's and the teacher's tokens. A task sets them.
        depth, num_heads, mlp_ratio, drop_path: As in `PatchDecoder`.
    """

    def __init__(
        self,
        in_width: int,
        out_width: int,
        depth: int = 2,
        num_heads: int = 6,
        mlp_ratio: float = 4.0,
        drop_path: float = 0.1,
    ) -> None:
        super().__init__(in_width, depth, num_heads, mlp_ratio, drop_path)
        self.out = nn.Linear(in_width, out_width)
        init_linear_layers(self.blocks, nn.init.xavier_uniform_)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[-1]}

    def forward(self, visible: Tensor, centers: Tensor) -> Tensor:
        return self.out(self.decode(visible, centers))


@MODELS.register_module()
class ACT(MaskingTask):
    """ACT: masked modelling of the features of a prompted dVAE, by their cosine distance.

    Args:
        teacher: Path of the checkpoint of a `PromptedDVAE`.
        head: Config of the `FeatureDecoder`.
        sampled: The teacher draws each patch's word, as the authors' does. If false it takes the
            likeliest, which suits a dVAE that had only a short training.
    """

    def __init__(
        self,
        teacher: str,
        head: Mapping[str, Any],
        sampled: bool = True,
        mask_ratio: float = 0.8,
        **inherited: Any,
    ) -> None:
        super().__init__(mask_ratio=mask_ratio, **inherited)
        dvae = PromptedDVAE.load(teacher, self.up_axis)
        self.teacher, self.sampled = Frozen(dvae), sampled
        self.head = self.build_head(head, FeatureDecoder, out_width=dvae.head.codebook.shape[1])

    def predict(self, view: PointBatch, generator: BatchGenerator) -> tuple[Masked, Tensor, Tensor]:
        """With the predicted and the teacher's `[B, hidden, width]` features."""
        masked = self.masked(view, generator)
        pairs = zip(masked.visible, masked.hidden, strict=True)
        with torch.no_grad():  # the teacher sees every patch, in any order
            patches = Patches(*(torch.cat(pair, dim=1) for pair in pairs))
            wanted = self.teacher.network.features(patches, self.sampled)[:, -self.num_hidden :]
        return masked, self.head(masked.tokens, masked.centers), wanted

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        _, predicted, wanted = self.predict(self.augment(batch, generator), generator)
        cosines = functional.cosine_similarity(predicted.float(), wanted.float(), dim=2)
        return {"loss": 1 - cosines.mean()}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        masked, predicted, wanted = self.predict(view, generator)
        # The loss leaves a prediction's length open.
        predicted = functional.normalize(predicted, dim=2) * wanted.norm(dim=2, keepdim=True)
        rows = {}
        for name, features in (("teacher", wanted), ("predicted", predicted)):
            points = self.teacher.network.head.folding(features.flatten(0, 1))[1]
            hidden = Patches(masked.hidden.centers, points.unflatten(0, features.shape[:2]))
            rows[name] = Sketch.of_parts(masked.visible.points(), hidden.points())
        caption = "The student sees the grey points. The dVAE decodes the orange ones' features."
        return Illustration("Features of hidden patches", caption, rows)
