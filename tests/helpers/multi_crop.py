"""A method from outside the package, with transforms and a dict under keys of its own."""

from collections.abc import Mapping, Sequence

from pcssl.datasets.transforms import Compose, TransformConfigs
from pcssl.models.losses import NTXentLoss
from pcssl.models.tasks import Task
from pcssl.registry import MODELS


@MODELS.register_module()
class MultiCrop(Task):
    def __init__(
        self,
        global_view: TransformConfigs,
        local_views: Sequence[TransformConfigs],
        temperatures: Mapping[str, float] | None = None,
        **inherited,
    ):
        super().__init__(**inherited)
        self.global_view = Compose(global_view, "model.global_view")
        self.local_views = [Compose(view, "model.local_views") for view in local_views]
        self.criterion = NTXentLoss((temperatures or {}).get("student", 0.1))

    def loss(self, batch, generator):
        whole, *crops = (
            self.augment(batch, generator, view) for view in (self.global_view, *self.local_views)
        )
        target = self.backbone(whole).pooled
        loss = sum(self.criterion(self.backbone(crop).pooled, target) for crop in crops)
        return {"loss": loss}
