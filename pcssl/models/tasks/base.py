"""The contract between a method and the training loop."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from pcssl.checkpoint import Checkpoint, building_from, load_strictly
from pcssl.datasets import PointDataset
from pcssl.datasets.transforms import Augmentation, Compose, TransformConfigs
from pcssl.datasets.transforms.frames import batch_to_z_up, check_up_axis, from_z_up
from pcssl.errors import PcsslError
from pcssl.models.backbones import build_backbone
from pcssl.models.heads import Head
from pcssl.models.teachers import Frozen, Pictures
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator, torch_seed
from pcssl.structures import BackboneOutput, Illustration, PointBatch

T = TypeVar("T", bound="Task")


class Task(nn.Module):
    """A backbone with something to learn. A method subclasses this and writes `loss`.

    Args:
        augmentations: What `augment` applies.
        up_axis: The axis that the backbone takes to be up.
    """

    # What the task itself needs of a backbone, besides what its heads need.
    needs: ClassVar[tuple[str, ...]] = ()
    # Unless this is set, the loop removes the labels from each batch.
    uses_labels: ClassVar[bool] = False
    # Registered report panels, for what `illustrate` cannot show.
    panels: ClassVar[tuple[str, ...]] = ()
    # The panels that show the encoder's features, if this task's stage is the run's output.
    feature_panels: ClassVar[tuple[str, ...]] = (
        "class_scores",
        "point_features",
        "feature_map",
        "clouds_and_pictures",
        "nearest_neighbors",
    )
    # The registered inferencer through which `pcssl predict` runs the task.
    inferencer: ClassVar[str | None] = None
    # The ONNX outputs that `export_outputs` gives, in order, each with a few words about it.
    exports: ClassVar[Mapping[str, str]] = {}
    # For several optimisers: each one's name, and its parts of the task. In every step they take
    # turns, each with a call of `loss` of its own.
    optimizers: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    if TYPE_CHECKING:  # as for any part that a subclass adds

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self, backbone: Mapping[str, Any], augmentations: TransformConfigs = (), up_axis: str = "z"
    ) -> None:
        super().__init__()
        # Built first, so that the seed alone gives the untrained control these same weights.
        self.backbone = build_backbone(backbone)
        self.backbone.require(self.needs, type(self).__name__)
        self.augmentations = Compose(augmentations, "model.augmentations").augmentations
        self.up_axis = check_up_axis(up_axis)
        self.progress = 0.0  # the share of the stage's steps that are done
        self.turn = ""  # the optimiser for which `loss` is called
        # If set, copies are first trained on folds. Their `evidence` goes to `calibrate`.
        self.cross_validates = False
        self.together = 1  # this many consecutive samples stay on one rank, and in one pass

    @property
    def channels(self) -> dict[str, int]:
        """The inputs besides xyz that a cloud needs, name to width. By default the backbone's."""
        return dict(self.backbone.channels)

    def build_head(self, config: Mapping[str, Any], kind: type[Head] = Head, **sizes: Any) -> Any:
        MODELS.require(kind, config, "model.head")
        head = MODELS.resolve(config)
        self.backbone.require(head.needs, head.__name__)
        return MODELS.build_as(kind, config, "model.head", **head.sizes_for(self.backbone), **sizes)

    def augment(
        self, batch: PointBatch, generator: BatchGenerator, pipeline: Augmentation | None = None
    ) -> PointBatch:
        """A new random view in the backbone's frame, by `pipeline` or else by `augmentations`."""
        return from_z_up((pipeline or self.augment_upright)(batch, generator), self.up_axis)

    def augment_upright(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        """The same with z still up, for a task that goes on to use that."""
        return Compose(self.augmentations)(batch, generator)

    def upright(self, view: PointBatch) -> PointBatch:
        """A view in the backbone's frame with z up again, so that it can be augmented."""
        return batch_to_z_up(view, self.up_axis)

    @classmethod
    def check_config(cls, config: Mapping[str, Any]) -> None:
        """Refuse settings that contradict each other. Runs before the first stage starts."""

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        """The config with the settings that follow from the data, such as the number of classes."""
        return dict(config)

    def check_data(self, dataset: PointDataset) -> None:
        """Refuse data that the method cannot use. Runs before anything is written."""

    def sources(self, dataset: PointDataset) -> dict[str, str]:
        """Digests of what the task reads besides its clouds. Resuming refuses a change in any."""
        frozen = {path: part for path, part in self.named_modules() if isinstance(part, Frozen)}
        pictures = {name: part for name, part in vars(self).items() if isinstance(part, Pictures)}
        return {path: part.fingerprint for path, part in frozen.items()} | {
            name: part.fingerprint(dataset.ids) for name, part in pictures.items()
        }

    def wrap_backbone(self) -> None:
        """Add layers to the backbone. Runs once any pre-trained weights are loaded.

        It also runs before a stored task gets its weights. For layers that `embed` must rebuild
        without the task, register an `Adapter`.
        """

    def training_data(self, dataset: PointDataset) -> PointDataset:
        """What batches are drawn from. A task may leave out fields that its loss does not read."""
        return dataset

    def prepare(self, dataset: PointDataset) -> None:
        """Fill caches. Runs on every rank before the first step, also on resuming."""

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        """Named scalars for a batch that is not yet augmented. Those named `*loss*` are summed."""
        raise NotImplementedError

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration | None:
        """For the report: the trained model at work on a few clouds, in the backbone's frame."""
        return None

    def export_outputs(self, output: BackboneOutput) -> tuple[Tensor, ...]:
        """The tensors that `exports` names, each `[B, ...]`, from the backbone's output."""
        return ()

    def export_from(self, view: PointBatch, output: BackboneOutput) -> tuple[Tensor, ...]:
        """`export_outputs`, for a task that also reads the clouds themselves."""
        return self.export_outputs(output)

    def check_checkpoint(self, checkpoint: Checkpoint, source: str | Path) -> None:
        """Refuse a checkpoint whose other entries do not fit the task that was built from it."""

    def class_names(self, checkpoint: Checkpoint) -> list[str]:
        """The names of the classes that the stored task predicts."""
        return checkpoint.classes

    def after_step(self) -> None:
        """Runs after each step, for momentum updates and queues.

        Change only parameters and buffers. Resuming restores those, and so does a skipped step on
        a GPU, where this runs before the host knows of the fault.
        """

    def forward(
        self, batch: PointBatch, generator: BatchGenerator, mode: str = "loss"
    ) -> dict[str, Tensor]:
        """The task's losses, and the mean of each that the backbone gave on the way."""
        of_backbone: defaultdict[str, list[Tensor]] = defaultdict(list)

        def collect(backbone: Any, inputs: Any, output: BackboneOutput) -> None:
            for name, value in output.losses.items():
                of_backbone[name].append(value)

        with self.backbone.register_forward_hook(collect):
            losses = self.loss(batch, generator)
        return losses | {name: torch.stack(values).mean() for name, values in of_backbone.items()}

    # These are what MMEngine asks of a model. Its base class would take seconds to import.

    def parse_losses(self, losses: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        from mmengine.model import BaseModel

        return BaseModel.parse_losses(self, losses)

    def train_step(self, data: Any, optim_wrapper: Any) -> dict[str, Tensor]:
        with optim_wrapper.optim_context(self):
            loss, logged = self.parse_losses(self(*data))
        optim_wrapper.update_params(loss)
        return logged

    def init_weights(self) -> None:
        """Parts are ready once built. MMEngine's pass would re-randomise pretrained timm models."""


def load_task(checkpoint: Checkpoint, source: str | Path, kind: type[T]) -> T:
    """The whole stored model, which must be a `kind`, on the CPU and in eval mode."""
    checkpoint.check_config(checkpoint.model, source)
    name = checkpoint.model.get("type")
    if name is None or not issubclass(MODELS.get(name), kind):
        raise PcsslError(
            f"{source} holds {f'a {name}' if name else 'an encoder alone'}, not a {kind.__name__}. "
            f"Pass the final.pth of a stage that trained a {kind.__name__}."
        )
    with building_from(source), torch_seed(checkpoint.init_seed):
        task = MODELS.build({**checkpoint.model, "up_axis": checkpoint.up_axis})
        task.wrap_backbone()
    load_strictly(task, checkpoint.state_dict, str(source))
    checkpoint.check_channels(task.backbone.channels, source)
    task.check_checkpoint(checkpoint, source)
    return task.eval()
