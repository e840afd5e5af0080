"""MMEngine's runner, changed only where it is unsafe or assumes a GPU."""

import logging
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import mmengine.runner
import torch
from mmengine import Config
from mmengine.dist import broadcast, is_distributed, master_only
from mmengine.logging import MMLogger
from mmengine.optim import OptimWrapper, OptimWrapperDict
from torch import Tensor, nn

from pcssl.checkpoint import Checkpoint, load_strictly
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
from .snapshots import Snapshot, all_slots, slots_of, stored_buffers

# MMEngine adds these unless they are None, and accepts None for no others.
_STOCK_HOOKS = ("runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")
# pcssl handles these settings, and MMEngine must not act on them as well.
_HIDDEN_SETTINGS = {"activation_checkpointing": None, "compile": None}


class Runner(mmengine.runner.Runner):
    """Trains one stage, from its resume state if it has one. Use it within `pcssl_scope`."""

    def __init__(
        self,
        stage: Stage,
        task: Task,
        loader: TrainingLoader,
        make_checkpoint: Callable[[], Checkpoint],
    ) -> None:
        self.stage, self.task, self.make_checkpoint = stage, task, make_checkpoint
        self._is_finalized = False
        self.history: dict[str, list[tuple[int, float]]] = {}
        # The runner prints its config three more times, and formatting outlasts a short stage.
        config = Config(stage.config | _HIDDEN_SETTINGS, format_python_code=False)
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

    def finalize_weights(self) -> None:
        """After the last step, give the task the weights of `final.pth`."""
        self.call_hook("load_averages")
        self.call_hook("recompute_statistics", step=self.iter)
        self._is_finalized = True

    @contextmanager
    def exported_weights(self, step: int, precise_bn: bool = True) -> Iterator[None]:
        """Within it, the task holds what `final.pth` would, had training ended after `step`.

        That is the EMA if there is one, precise batch statistics, and rank 0's buffers. Afterwards
        the task is as it was. All ranks enter this together.
        """
        before = Snapshot(all_slots(self.task))
        if not self._is_finalized:
            self.call_hook("load_averages")
            if precise_bn:
                self.call_hook("recompute_statistics", step=step)
        if world_size() > 1:
            buffers = on_main(self._buffers_on_cpu)
            for slot, value in zip(slots_of(self.task, buffers), buffers.values(), strict=True):
                setattr(*slot, value.to(default_device()))
        try:
            yield
        finally:
            before.restore()
            self.task.train()

    def _buffers_on_cpu(self) -> dict[str, Tensor]:
        return {name: buffer.cpu() for name, buffer in stored_buffers(self.task).items()}

    def setup_env(self, env_cfg: Any) -> None:
        if self.stage.config["randomness"]["deterministic"]:  # which older torch refuses without
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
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

    def _init_model_weights(self) -> None:
        """MMEngine's own also sends a forest's arrays, whose types the backends do not have."""
        self.task.init_weights()
        for tensor in (*self.task.parameters(), *stored_buffers(self.task).values()):
            broadcast(tensor.detach())

    def build_optim_wrapper(self, optim_wrapper: Any) -> OptimWrapper:
        loader = self.train_dataloader
        self.optimizers = build_optimizers(
            self.task, self.stage.config, loader.split.clouds, dataset=loader.dataset
        )
        first, *others = self.optimizers.values()
        return OptimWrapperDict(**self.optimizers) if others else first

    @master_only
    def dump_config(self) -> None:
        Config(without_variables(self.stage.config)).dump(Path(self.work_dir) / "config.py")

    def save_resume_state(self) -> None:
        """Call this between steps. MMEngine's own files are written in place, and hold pickles."""
        differing = all_gather_object(_differing_from_rank_zero(self._buffers_on_cpu()))

        def write() -> None:
            state = {
                "epoch": self.epoch,
                "iter": self.iter,
                "state_dict": self.task.state_dict(),
                "rank_buffers": differing,
                "sources": self._sources,
                "optimizers": {name: optim.state_dict() for name, optim in self.optimizers.items()},
                "schedulers": {
                    name: [_without_methods(scheduler.state_dict()) for scheduler in schedulers]
                    for name, schedulers in self._schedulers().items()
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
        local_buffers = state["rank_buffers"][rank()] if earlier == world_size() else {}
        tensors = state["state_dict"] | local_buffers
        load_strictly(self.task, tensors, str(self.stage.resume_files.newest))
        for name, schedulers in self._schedulers().items():
            self.optimizers[name].load_state_dict(state["optimizers"][name])
            for scheduler, stored in zip(schedulers, state["schedulers"][name], strict=True):
                scheduler.load_state_dict(stored)
        self.train_loop._epoch, self.train_loop._iter = state["epoch"], state["iter"]
        self.history = state["history"]
        message = f"{self.stage.title}: resuming after step {self.iter} of {self.max_iters}"
        if earlier != world_size():
            message += f", on {world_size()} ranks in place of {earlier}"
        logger.info(message)

    def _schedulers(self) -> dict[str, list[Any]]:
        built = self.param_schedulers or []
        return built if isinstance(built, dict) else dict.fromkeys(self.optimizers, built)


def _differing_from_rank_zero(buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
    digests = {name: fingerprint(buffer) for name, buffer in buffers.items()}
    on_rank_zero = on_main(lambda: digests)
    return {name: buffers[name] for name in buffers if digests[name] != on_rank_zero[name]}


def _without_methods(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if not callable(value)}
