"""Settings that a recipe leaves to the data and to a checkpoint."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from typing import Any

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.registry import TRANSFORMS
from pcssl.runtime.progress import logger
from pcssl.settings import check_keys, check_kind
from pcssl.settings.trees import map_tree

from .transforms import AlignAxes, NormalizeKeepingSize, Preprocessing, TransformConfigs

_OBJECT_DEFAULTS = {"orientation": "fixed", "keep_size": False, "points": 1024}
_FEWEST_EPOCHS = 3
_WITH_STRAYS = ("0.1.0", "0.2.0", "0.3.0")  # a run that these versions began keeps its strays


@dataclass
class ConfigRequest:
    """What `PointDataset.resolve_config` is given. It edits `config` and `dataset` in place.

    Args:
        config: The whole config.
        dataset: The dataset's settings within it.
        checkpoint: That of `--pretrained`, or the one that `pcssl test` scores.
        source: The checkpoint's path.
        chosen: The dotted config keys that the user set, as opposed to a recipe's defaults.
        build_training_data: Builds the training split with the given preprocessing. It is None in
            `pcssl test`, where the preprocessing is the checkpoint's.
        started_by: In resuming a run, the version of pcssl that began it.
        fits_probe: In `pcssl test`, whether a probe needs part of the data to fit on.
        holds_nothing_out: Set it to run without evaluation and without a control.
        keeps_backbone_settings: Set it if the clouds are prepared as they were for the checkpoint,
            so that its backbone's settings take the place of all the recipe's defaults.
    """

    config: dict[str, Any]
    dataset: dict[str, Any]
    checkpoint: Checkpoint | None
    source: str
    chosen: Collection[str] = ()
    build_training_data: Callable[[TransformConfigs], Any] | None = None
    started_by: str | None = None
    fits_probe: bool = False
    holds_nothing_out: bool = False
    keeps_backbone_settings: bool = False

    @property
    def is_training(self) -> bool:
        return self.build_training_data is not None

    def training_data(self, preprocessing: TransformConfigs) -> Any:
        assert self.build_training_data is not None
        return self.build_training_data(preprocessing)

    def options(self, known: Collection[str]) -> dict[str, Any]:
        """The entries of the config's `auto` that are not None."""
        check_keys("auto", self.config["auto"], known)
        return {key: value for key, value in self.config["auto"].items() if value is not None}


def resolve_epochs(request: ConfigRequest) -> None:
    """Unless `train_cfg.max_epochs` is set, divide the `budget` by the number of samples."""
    config, budget = request.config, request.config["budget"]
    if budget is not None and config["train_cfg"].get("max_epochs") is None:
        count = len(request.training_data(config["preprocessing"]))
        epochs = round(budget["clouds"] / count)
        epochs = min(max(epochs, budget["least_epochs"]), budget["most_epochs"])
        if most := budget.get("most_clouds"):
            epochs = min(epochs, max(_FEWEST_EPOCHS, most // count))
        config["train_cfg"]["max_epochs"] = epochs


def resolve_object_preprocessing(request: ConfigRequest) -> None:
    """Each option is taken from `auto`, or else from the checkpoint, or else has its default."""
    config, stated = request.config, request.options([*_OBJECT_DEFAULTS, "measure"])
    check_kind("auto.keep_size", stated.get("keep_size", False), bool)
    request.keeps_backbone_settings = True
    if config["preprocessing"]:
        if idle := [key for key in stated if f"auto.{key}" in request.chosen]:
            raise PcsslError(
                f"auto.{idle[0]} has no effect beside preprocessing. Remove one of them."
            )
        return
    inherited = _object_options_of(request.checkpoint) if request.checkpoint else {}
    options = _OBJECT_DEFAULTS | inherited | stated
    config["preprocessing"] = steps = [
        {"type": "AlignAxes", "orientation": options["orientation"]},
        # Any tolerance would treat a cloud near the origin unlike the same one far from it.
        {"type": "NormalizeToUnitBall", "tolerance": 0.0},
        {"type": "SamplePoints", "count": options["points"]},
    ]
    if options.get("measure"):
        steps.insert(0, {"type": "Measure", "size": stated.get("keep_size") is not False})
    if request.started_by not in _WITH_STRAYS:
        steps.insert(0, {"type": "RemoveStrays"})
    if options["keep_size"]:
        fitted = NormalizeKeepingSize.fitted(request.training_data(steps).radii())
        steps[-2] = {"type": "NormalizeKeepingSize", **asdict(fitted)}
        config.update(map_tree(config, _without_scaling))  # also in stages, cases and variables
    is_open = options.get("measure") and "keep_size" not in stated
    size = "kept" if options["keep_size"] else "used if it helps" if is_open else "ignored"
    logger.info(f"Orientation: {options['orientation']}; size: {size}; {options['points']} points")


def _object_options_of(checkpoint: Checkpoint) -> dict[str, Any]:
    preprocessing = Preprocessing(checkpoint.preprocessing)
    options: dict[str, Any] = {"points": preprocessing.count} if preprocessing.count else {}
    for transform in preprocessing.transforms:
        if isinstance(transform, AlignAxes):
            options["orientation"] = transform.orientation
        elif isinstance(transform, NormalizeKeepingSize):
            options["keep_size"] = True
    return options


def _without_scaling(_: str, node: Any) -> Any:
    """For `map_tree`: drops from any list the augmentations that change sizes."""
    if not isinstance(node, list | tuple):
        return node
    kept = [step for step in node if not getattr(TRANSFORMS.class_of(step), "changes_size", False)]
    return type(node)(kept)
