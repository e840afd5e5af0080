"""Keeping checkpoints during training, each a file like `final.pth`."""

from collections.abc import Sequence
from typing import Any

from pcssl.errors import PcsslError
from pcssl.registry import HOOKS
from pcssl.runtime.collectives import on_main
from pcssl.runtime.progress import logger

from .resume import ResumeStateHook


@HOOKS.register_module()
class CheckpointHook(ResumeStateHook):
    """Writes `epoch_<N>.pth` or `iter_<N>.pth` into the stage's folder, and the resume state.

    Args:
        interval: Keep a checkpoint every so many epochs or steps. -1 keeps none in between.
        by_epoch: Whether `interval` and `at` count epochs. Otherwise they count steps.
        at: Keep exactly these epochs or steps, counted from 1, whatever `interval` is.
        max_keep_ckpts: Delete the oldest checkpoints beyond this number. -1 keeps all.
        save_last: Without `at`, also keep the last epoch or step.
        minutes: The resume state is also saved whenever it is this old.
    """

    def __init__(
        self,
        interval: int = -1,
        by_epoch: bool = True,
        at: Sequence[int] | None = None,
        max_keep_ckpts: int = -1,
        save_last: bool = True,
        minutes: float = 10,
    ) -> None:
        if at is not None and min(at, default=0) < 1:
            raise PcsslError(f"CheckpointHook's at must list epochs or steps from 1, not {at!r}.")
        super().__init__(interval if by_epoch else -1, minutes)
        self.keep_interval, self.by_epoch, self.at = interval, by_epoch, at
        self.max_keep_ckpts, self.save_last = max_keep_ckpts, save_last
        self.kept: list[str] = []  # only files that this hook wrote are ever deleted
        self._state_key = "kept_epochs" if by_epoch else "kept_steps"

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        self.last = runner.max_epochs if self.by_epoch else runner.max_iters
        too_late = [number for number in self.at or () if number > self.last]
        if too_late and not runner.stage.is_shortened:
            logger.warning(
                f"Warning: {runner.stage.title} ends at {'epoch' if self.by_epoch else 'step'} "
                f"{self.last}, so CheckpointHook will keep nothing at {too_late}."
            )

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        super().after_train_iter(runner, batch_idx)
        if not self.by_epoch and self._is_due(step := runner.iter + 1):
            self._keep(runner, f"iter_{step}.pth", step)

    def after_train_epoch(self, runner: Any) -> None:
        super().after_train_epoch(runner)
        if self.by_epoch and self._is_due(epoch := runner.epoch + 1):
            self._keep(runner, f"epoch_{epoch}.pth", runner.iter)

    def _is_due(self, number: int) -> bool:
        if self.at is not None:
            return number in self.at
        on_interval = self.keep_interval > 0 and number % self.keep_interval == 0
        return on_interval or (self.save_last and number == self.last)

    def _keep(self, runner: Any, name: str, step: int) -> None:
        stage = runner.stage
        with runner.exported_weights(step):
            on_main(lambda: runner.make_checkpoint().save(stage.folder / name, stage.run_folder))
        logger.info(f"{stage.title}: kept {stage.folder / name}")
        self.kept.append(name)
        while 0 < self.max_keep_ckpts < len(self.kept):
            oldest = stage.folder / self.kept.pop(0)
            if runner.rank == 0:
                oldest.unlink(missing_ok=True)
                oldest.with_suffix(".paths.json").unlink(missing_ok=True)
        runner.train_loop.should_save = True

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        super().before_save_checkpoint(runner, checkpoint)
        checkpoint[self._state_key] = self.kept

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.kept = checkpoint.get(self._state_key, [])  # the hook may be new to the run
