"""One stage, from its config to its checkpoint."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import torch

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.tensor_files import to_plain
from pcssl.datasets import PointDataset, TrainingLoader, build_dataset
from pcssl.evaluation import Protocol, SupervisedProtocol
from pcssl.evaluation.protocols.supervised import predict_clouds
from pcssl.evaluation.statistics.repeats import CONTROL
from pcssl.models.momentum import reset_emas
from pcssl.models.tasks import Task
from pcssl.registry import MODELS, pcssl_scope
from pcssl.runtime.collectives import on_main
from pcssl.runtime.files import write_json
from pcssl.runtime.progress import logger, track
from pcssl.runtime.randomness import torch_seed

from ..config.tree import Tree
from ..hooks.selection import BestEpochHook
from ..hooks.validation import ValidationHook
from ..optim.builder import check_optimizers
from ..plan.stages import Stage
from ..runner.activation_checkpoint import recompute_activations
from ..runner.compile import compile_parts
from ..runner.runner import Runner
from .cross_validation import fold_stage, folds_to_train
from .pretrained import around_pretrained, load_backbone, with_adapter


def stage_dataset(stage: Stage) -> PointDataset:
    return build_dataset(stage.config["train_dataloader"]["dataset"], stage.config["preprocessing"])


class StageTraining:
    """Builds a stage's task and loader, which writes nothing; `run` trains them."""

    def __init__(self, stage: Stage, dataset: PointDataset) -> None:
        self.stage, self.dataset = stage, dataset
        model, source = stage.config["model"], stage.config["pretrained"]
        pretrained = None if source is None else Checkpoint.load(source)
        if pretrained is not None:
            model = around_pretrained(model, pretrained, source) | {"up_axis": pretrained.up_axis}
        model = with_adapter(model, pretrained, source, stage.name == CONTROL)
        self.model_config = MODELS.resolve(model).complete_config(model, dataset)
        with torch_seed(stage.init_seed):
            self.task = MODELS.build_as(Task, self.model_config, "model")
        self.origin, self.license = "random weights", None
        with torch_seed(stage.init_seed):
            if pretrained is None or stage.name == CONTROL:
                self.origin += f", in the architecture of {source}" if source else ""
                self.task.backbone.load_initial_weights()
                reset_emas(self.task)
                self.task.wrap_backbone()
            else:
                self.origin = load_backbone(self.task, pretrained, source)
                self.license = pretrained.data_info.license
        dataset.require_channels(self.task.channels)
        self.task.check_data(dataset)
        check_optimizers(self.task, stage.config)
        compiling = stage.config["compile"]
        recomputed = stage.config["activation_checkpointing"]
        recompute_activations(self.task, recomputed, compiled=compiling is not False)
        compile_parts(self.task, stage.config)
        self.loader = TrainingLoader(
            **{**stage.config["train_dataloader"], "dataset": self.task.training_data(dataset)},
            seed=stage.seed,
            micro_batch_size=stage.config["train_cfg"].get("micro_batch_size"),
            together=self.task.together,
        )

    def run(self, protocol: Protocol | None, validation: ValidationHook | None = None) -> None:
        """Train to the last epoch, and leave the stage's `final.pth`."""
        stage, task = self.stage, self.task
        logger.info(f"{stage.title}: {self.dataset}, in {stage.folder}")
        names = f"{type(task).__name__} on {type(task.backbone).__name__}"
        logger.info(f"{stage.title}: {names}, {self.origin}")
        if task.cross_validates and not stage.is_shortened:
            self._cross_validate()
        with pcssl_scope():
            runner = Runner(self._as_built(), task, self.loader, self.make_checkpoint)
            if isinstance(protocol, SupervisedProtocol):
                runner.register_hook(BestEpochHook(protocol, self.dataset.classes))
            if validation is not None:
                runner.register_hook(validation)
            runner.train()
        checkpoint = self.make_checkpoint()

        def save() -> None:
            write_json(stage.history_file, runner.history)
            checkpoint.save(stage.final_file, stage.run_folder)  # which marks the stage as finished

        on_main(save)

    def _cross_validate(self) -> None:
        """Calibrate the task before it trains. A resume state already holds the result."""
        stage, dataset, task = self.stage, self.dataset, cast(Any, self.task)
        if on_main(stage.resume_files.present) or not (folds := folds_to_train(dataset)):
            return
        answers = []
        for number, held in track(enumerate(folds), f"{stage.title}: cross-validation", len(folds)):
            rest = dataset.subset(np.delete(np.arange(len(dataset)), held))
            with TemporaryDirectory() as folder, pcssl_scope():
                fold = StageTraining(
                    fold_stage(stage, number, self.model_config, Path(folder)), rest
                )
                Runner(fold._as_built(), fold.task, fold.loader, fold.make_checkpoint).train()
            copy = cast(Any, fold.task).eval()
            with torch.no_grad():
                answers.append(predict_clouds(copy, dataset.subset(held), copy.evidence))
        labels = np.asarray(dataset.labels)[np.concatenate(folds)]
        logger.info(f"{stage.title}: {task.calibrate(torch.cat(answers), labels)}")

    def make_checkpoint(self) -> Checkpoint:
        """A checkpoint of the task's present weights, which it shares and does not copy."""
        stage, task = self.stage, self.task
        imports = (stage.config["custom_imports"] or {}).get("imports", [])
        return Checkpoint(
            model=self.model_config,
            state_dict=task.state_dict(),
            preprocessing=stage.config["preprocessing"],
            up_axis=task.up_axis,
            channels=dict(task.backbone.channels),
            classes=self.dataset.classes if task.uses_labels else [],
            origin=_with_license(self.dataset.origin(), self.license),
            init_seed=stage.init_seed,
            imports=[imports] if isinstance(imports, str) else list(imports),
        )

    def _as_built(self) -> Stage:
        """The stage with the settings that followed from its data, for its `config.py`."""
        loader = self.stage.config["train_dataloader"] | {"batch_size": self.loader.split.clouds}
        built = {"model": to_plain(self.model_config), "train_dataloader": loader}
        config = self.stage.config | built
        if self.stage.is_control:
            config = _without_layer_decay(config, self.stage.title)
        return replace(self.stage, config=config)


def _with_license(origin: Tree, terms: str | None) -> Tree:
    """A dataset copies what its checkpoint recorded, but a control has none of those weights."""
    others = {key: value for key, value in origin.items() if key != "license"}
    return others | ({"license": terms} if terms else {})


def _without_layer_decay(config: Tree, title: str) -> Tree:
    """Layer decay protects pre-trained layers. It would only weaken a control from scratch."""
    config = deepcopy(config)
    for wrapper in (config["optim_wrapper"], *config["optimizers"].values()):
        if (wrapper.get("paramwise_cfg") or {}).pop("layer_decay_rate", None):
            logger.info(f"{title}: the control has no pre-trained layers, and gets no layer decay")
    return config
