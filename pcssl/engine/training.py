"""One stage, from its config to its checkpoint."""

from collections.abc import Mapping
from typing import Any

from pcssl.checkpoint import Checkpoint, load_strictly
from pcssl.datasets import PointDataset, build_dataset, training_loader
from pcssl.models.tasks import Task
from pcssl.registry import (
    MODELS,
)
from pcssl.runtime.collectives import on_main
from pcssl.runtime.files import write_json
from pcssl.runtime.progress import logger
from pcssl.runtime.randomness import torch_seed

from .runner import Runner
from .stages import Stage


def stage_dataset(stage: Stage) -> PointDataset:
    return build_dataset(stage.config["train_dataloader"]["dataset"], stage.config["preprocessing"])


class StageTraining:
    """Builds a stage's task and loader, which writes nothing; `run` trains them."""

    def __init__(self, stage: Stage, dataset: PointDataset) -> None:
        self.stage, self.dataset = stage, dataset
        self.loader = training_loader(
            **{**stage.config["train_dataloader"], "dataset": dataset}, seed=stage.seed
        )
        self.model_config, source = stage.config["model"], stage.config["pretrained"]
        pretrained = None if source is None else Checkpoint.load(source)
        if pretrained is not None:
            self.model_config = _around_pretrained(self.model_config, pretrained)
        with torch_seed(stage.init_seed):
            self.task = MODELS.build_as(Task, self.model_config, "model")
        if pretrained is not None:
            backbone = self.task.backbone
            load_strictly(backbone, pretrained.part("backbone"), source, backbone.optional_tensors)
            logger.info(f"{stage.name}: the backbone's architecture and weights come from {source}")
        self.task.check_data(dataset)

    def run(self) -> None:
        """Train to the last epoch, and leave the stage's `final.pth`."""
        stage, task = self.stage, self.task
        runner = Runner(stage, task, self.loader)
        runner.train()
        imports = (stage.config["custom_imports"] or {}).get("imports", [])
        checkpoint = Checkpoint(
            model=self.model_config,
            state_dict=task.state_dict(),
            preprocessing=stage.config["preprocessing"],
            up_axis=task.up_axis,
            channels=dict(task.backbone.channels),
            classes=self.dataset.classes if task.uses_labels else [],
            init_seed=stage.init_seed,
            imports=[imports] if isinstance(imports, str) else list(imports),
        )

        def save() -> None:
            write_json(stage.history_file, runner.history)
            checkpoint.save(stage.final_file)  # which marks the stage as finished
            stage.resume_file.unlink(missing_ok=True)

        on_main(save)


def _around_pretrained(config: Mapping[str, Any], pretrained: Checkpoint) -> dict[str, Any]:
    """The checkpoint's backbone and frame, with the recipe's choice of the free settings."""
    stored, recipe = pretrained.model["backbone"], config["backbone"]
    free = MODELS.resolve(stored).free_settings if stored["type"] == recipe["type"] else ()
    backbone = {**stored, **{key: recipe[key] for key in free if key in recipe}}
    return {**config, "backbone": backbone, "up_axis": pretrained.up_axis}
