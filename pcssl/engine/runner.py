"""MMEngine's runner, changed only where it is unsafe or assumes a GPU."""

import logging
from pathlib import Path
from typing import Any
from uuid import uuid4

import mmengine.runner
from mmengine import Config
from mmengine.dist import is_distributed, master_only
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel
from torch import nn
from torch.utils.data import DataLoader

from pcssl.checkpoint import load_strictly, read_tensors, write_tensors
from pcssl.errors import PcsslError
from pcssl.models.tasks import Task
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import ConsoleHandler, logger

from .stages import Stage

# MMEngine adds these unless they are None, and accepts None for no others.
_STOCK_HOOKS = ("runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")
_RESUME_FORMAT = {"format": "pcssl.resume", "format_version": 1}


class Runner(mmengine.runner.Runner):
    """Trains one stage, from its resume state if it has one."""

    def __init__(self, stage: Stage, task: Task, loader: DataLoader[Any]) -> None:
        self.task = task
        self.stage_name, self.stage_seed, self.resume_file = (
            stage.title,
            stage.seed,
            stage.resume_file,
        )
        self.history: dict[str, list[tuple[int, float]]] = {}
        # The runner prints its config three more times, and formatting outlasts a short stage.
        config = Config(stage.config, format_python_code=False)
        hooks = {**config.default_hooks, "sampler_seed": None}  # the loop sets the epoch
        super().__init__(
            model=task,
            work_dir=str(stage.folder),
            train_dataloader=loader,
            train_cfg=config.train_cfg,
            optim_wrapper={**config.optim_wrapper, "amp": config.amp},
            param_scheduler=config.param_scheduler,
            default_hooks={
                name: hook for name, hook in hooks.items() if hook or name in _STOCK_HOOKS
            },
            custom_hooks=config.custom_hooks,
            launcher="pytorch" if is_distributed() else "none",
            env_cfg=config.env_cfg,
            log_processor=config.log_processor,
            visualizer=config.visualizer,
            default_scope="pcssl",
            randomness={**config.randomness, "seed": stage.seed % 2**32},
            # Loggers and visualizers are shared by name, and a timestamp has only seconds.
            experiment_name=f"{stage.name}_{uuid4().hex[:8]}",
            cfg=config,
        )

    def record(self, name: str, step: int, value: float) -> None:
        """Add a point to one of the report's curves."""
        self.history.setdefault(name, []).append((step, value))

    def build_logger(
        self, log_level: int | str = "INFO", log_file: str | None = None, **kwargs: Any
    ) -> MMLogger:
        """MMEngine's lines go to the stage's log file; only its warnings reach the console."""
        built = super().build_logger(log_level, log_file, **kwargs)
        built.handlers[0] = ConsoleHandler(logging.WARNING)
        # For a frozen backbone, that would be a line for every tensor.
        built.handlers[0].addFilter(lambda record: "requires_grad=False" not in record.getMessage())
        return built

    def train(self) -> nn.Module:
        try:
            return super().train()
        finally:  # MMEngine would go on sending its later lines to this stage's log
            while len(self.logger.handlers) > 1:
                self.logger.handlers.pop().close()

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        device = default_device()
        model = model.to(device)
        if not self.distributed:
            return model
        return MMDistributedDataParallel(
            module=model,
            device_ids=[device.index] if device.type == "cuda" else None,
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.find_unused_parameters,
        )

    @master_only
    def dump_config(self) -> None:
        Config(self.cfg.to_dict()).dump(Path(self.work_dir) / "config.py")

    @master_only
    def save_resume_state(self) -> None:
        """At the end of an epoch. MMEngine's own files are written in place, and hold pickles."""
        state = {
            **_RESUME_FORMAT,
            "epoch": self.epoch + 1,
            "iter": self.iter,
            "state_dict": self.task.state_dict(),
            "optimizer": self.optim_wrapper.state_dict(),
            "schedulers": [scheduler.state_dict() for scheduler in self.param_schedulers or ()],
            "history": self.history,
        }
        self.call_hook("before_save_checkpoint", checkpoint=state)
        write_tensors(self.resume_file, state)

    def load_or_resume(self) -> None:
        if not self.resume_file.exists():
            return
        try:
            state = read_tensors(self.resume_file)
        except PcsslError as error:
            raise PcsslError(
                f"{self.resume_file} is damaged. Delete it to start {self.stage_name} again."
            ) from error
        if not isinstance(state, dict) or any(
            state.get(key) != value for key, value in _RESUME_FORMAT.items()
        ):
            raise PcsslError(
                f"{self.resume_file} is no resume state of this pcssl. Resume with the version in "
                "run.json."
            )
        self.call_hook("after_load_checkpoint", checkpoint=state)
        load_strictly(self.task, state["state_dict"], str(self.resume_file))
        self.optim_wrapper.load_state_dict(state["optimizer"])
        for scheduler, stored in zip(self.param_schedulers or (), state["schedulers"], strict=True):
            scheduler.load_state_dict(stored)
        self.train_loop._epoch, self.train_loop._iter = state["epoch"], state["iter"]
        self.history = state["history"]
        logger.info(f"{self.stage_name}: resuming after epoch {self.epoch}")
