"""MMEngine's runner, changed only where it is unsafe or assumes a GPU."""

import logging
import platform
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import mmengine.runner
import torch
from mmengine import Config
from mmengine.dist import is_distributed, master_only
from mmengine.logging import MMLogger
from mmengine.optim import OptimWrapper, OptimWrapperDict
from torch import Tensor, nn

from pcssl.checkpoint import load_strictly
from pcssl.datasets import TrainingLoader
from pcssl.errors import PcsslError
from pcssl.models.tasks import Task
from pcssl.runtime.cache import fingerprint
from pcssl.runtime.collectives import all_gather_object, barrier, on_main, rank, world_size
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import ConsoleHandler, logger

from ..config.tree import without_variables
from ..optim.builder import build_optimizers
from ..plan.stages import Stage
from .ddp import distribute
from .snapshots import stored_buffers

# MMEngine adds these unless they are None, and accepts None for no others.
_STOCK_HOOKS = ("runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")
# MMEngine would act on these too.
_OUR_OWN = {"activation_checkpointing": None, "compile": None}


class Runner(mmengine.runner.Runner):
    """Trains one stage, from its resume state if it has one. Use it within `pcssl_scope`."""

    def __init__(self, stage: Stage, task: Task, loader: TrainingLoader) -> None:
        self.stage, self.task = stage, task
        self.history: dict[str, list[tuple[int, float]]] = {}
        # The runner prints its config three more times, and formatting outlasts a short stage.
        config = Config(stage.config | _OUR_OWN, format_python_code=False)
        hooks = {"runtime_info": {"type": "RunInfoHook"}, **config.default_hooks}
        hooks["sampler_seed"] = None  # the loop sets the epoch
        super().__init__(
            model=task,
            work_dir=str(stage.folder),
            train_dataloader=loader,
            train_cfg=config.train_cfg,
            optim_wrapper=config.optim_wrapper,
            param_scheduler=config.param_scheduler,
            default_hooks={
                name: hook for name, hook in hooks.items() if hook or name in _STOCK_HOOKS
            },
            custom_hooks=config.custom_hooks,
            launcher="pytorch" if is_distributed() else "none",
            env_cfg=config.env_cfg,
            log_processor=config.log_processor,
            log_level=config.log_level,
            visualizer=config.visualizer,
            default_scope=None,  # MMEngine would make it the whole process's, for good
            randomness={**config.randomness, "seed": stage.seed % 2**32},
            # Loggers and visualizers are shared by name, and a timestamp has only seconds.
            experiment_name=f"{stage.name}_{uuid4().hex[:8]}",
            cfg=config,
        )

    def record(self, name: str, step: int, value: float) -> None:
        """Add a point to one of the report's curves."""
        self.history.setdefault(name, []).append((step, value))

    def setup_env(self, env_cfg: Any) -> None:
        barrier()  # one may still be downloading a teacher
        with warnings.catch_warnings():  # about thread counts, which torch has long since read
            warnings.filterwarnings("ignore", r"Setting \w+_NUM_THREADS")
            super().setup_env(env_cfg)

    def build_logger(
        self, log_level: int | str = "INFO", log_file: str | None = None, **kwargs: Any
    ) -> MMLogger:
        """MMEngine's lines go to the stage's log file; only its warnings reach the console."""
        built = super().build_logger(log_level, log_file, **kwargs)
        built.handlers[0] = ConsoleHandler(logging.WARNING)
        # For a frozen backbone, that would be a line for every tensor.
        built.handlers[0].addFilter(lambda record: "requires_grad=False" not in record.getMessage())
        return built

    def _log_env(self, env_cfg: Any) -> None:
        """MMEngine's own asks for a C++ compiler's version, and fails on Windows without one."""
        device = default_device()
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
        self.logger.info(
            f"Python {platform.python_version()}, PyTorch {torch.__version__} and MMEngine "
            f"{mmengine.__version__} on {sys.platform}. Ranks: {world_size()}, "
            f"on {hardware}. Seed: "
            f"{self.seed}.\n{torch.__config__.show()}\nConfig:\n{self.cfg.pretty_text}"
        )

    def train(self) -> nn.Module:
        try:
            return super().train()
        finally:  # MMEngine would go on sending its later lines to this stage's log
            while len(self.logger.handlers) > 1:
                self.logger.handlers.pop().close()

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        return distribute(self.task, self.stage.config)

    def build_optim_wrapper(self, optim_wrapper: Any) -> OptimWrapper:
        clouds = self.train_dataloader.split.clouds
        self.optimizers = build_optimizers(self.task, self.stage.config, clouds)
        first, *others = self.optimizers.values()
        return OptimWrapperDict(**self.optimizers) if others else first

    @master_only
    def dump_config(self) -> None:
        Config(without_variables(self.stage.config)).dump(Path(self.work_dir) / "config.py")

    def save_resume_state(self) -> None:
        """Between two steps. MMEngine's own files are written in place, and hold pickles."""
        buffers = {name: each.cpu() for name, each in stored_buffers(self.task).items()}
        differing = all_gather_object(_unlike_rank_zeros(buffers))

        def write() -> None:
            state = {
                "epoch": self.epoch,
                "iter": self.iter,
                "state_dict": self.task.state_dict(),
                "rank_buffers": differing,
                "sources": self._sources,
                "optimizers": {name: each.state_dict() for name, each in self.optimizers.items()},
                "schedulers": {
                    name: [_without_methods(each.state_dict()) for each in own]
                    for name, own in self._schedulers().items()
                },
                "history": self.history,
            }
            self.call_hook("before_save_checkpoint", checkpoint=state)
            self.stage.resume_files.write(state)

        on_main(write)

    def load_or_resume(self) -> None:
        """Read the state and check it. The loop has it restored, once the task is prepared."""
        self._sources = on_main(lambda: self.task.sources(self.train_dataloader.dataset))
        self._state = self.stage.resume_files.read()
        for part, digest in (self._state["sources"] if self._state else {}).items():
            if self._sources.get(part, digest) != digest:
                raise PcsslError(
                    f"model.{part.partition('.')[0]} has other weights or files than when "
                    f"{self.stage.title} was started. Restore them, or choose another --work-dir."
                )

    def restore(self) -> None:
        state, self._state = self._state, None
        if state is None:
            return
        self.call_hook("after_load_checkpoint", checkpoint=state)
        earlier = len(state["rank_buffers"])
        own = state["rank_buffers"][rank()] if earlier == world_size() else {}
        load_strictly(self.task, state["state_dict"] | own, str(self.stage.resume_files.newest))
        for name, schedulers in self._schedulers().items():
            self.optimizers[name].load_state_dict(state["optimizers"][name])
            for scheduler, stored in zip(schedulers, state["schedulers"][name], strict=True):
                scheduler.load_state_dict(stored)
        self.train_loop._epoch, self.train_loop._iter = state["epoch"], state["iter"]
        self.history = state["history"]
        logger.info(
            f"{self.stage.title}: resuming after step {self.iter} of {self.max_iters}"
            + f", on {world_size()} ranks in place of {earlier}" * (earlier != world_size())
        )

    def _schedulers(self) -> dict[str, list[Any]]:
        built = self.param_schedulers or []
        return built if isinstance(built, dict) else dict.fromkeys(self.optimizers, built)


def _unlike_rank_zeros(buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
    own = {name: fingerprint(each) for name, each in buffers.items()}
    first = on_main(lambda: own)
    return {name: each for name, each in buffers.items() if own[name] != first[name]}


def _without_methods(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if not callable(value)}
