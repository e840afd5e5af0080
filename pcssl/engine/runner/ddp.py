"""Moving a task to its device, and wrapping it in DDP and SyncBatchNorm."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from pcssl.errors import PcsslError
from pcssl.models.layers import Standardize, track_statistics
from pcssl.models.tasks import Task
from pcssl.runtime.collectives import barrier, moments, world_size
from pcssl.runtime.devices import default_device


def distribute(task: Task, config: Mapping[str, Any]) -> nn.Module:
    """The task on this rank's device, within DDP if there are other ranks."""
    device = default_device()
    task.to(device)
    if world_size() == 1:
        return task
    if config["sync_batch_norm"]:
        _synchronise(task, nn.SyncBatchNorm if device.type == "cuda" else CpuSyncBatchNorm)
    barrier()
    # With several optimisers, each update leaves the others' weights without a gradient.
    unused = config["find_unused_parameters"] or len(task.optimizers) > 1
    with warnings.catch_warnings():  # torch 2.9 does not have its successor
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        return DistributedDataParallel(task, broadcast_buffers=False, find_unused_parameters=unused)


class CpuSyncBatchNorm(_BatchNorm):
    """Batch normalisation over all ranks. torch's own is for GPUs alone."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training and self.track_running_stats:
            return super().forward(values)
        rows = values.float().movedim(1, -1)
        mean, variance, count = moments(rows.flatten(0, -2))
        if self.training and self.track_running_stats:
            track_statistics(self, mean, variance, count)
        scaled = (rows - mean) * (variance + self.eps).rsqrt()
        if self.affine:
            scaled = scaled * self.weight + self.bias
        return scaled.movedim(-1, 1).to(values.dtype)

    def _check_input_dim(self, values: Tensor) -> None:
        """Accept any input, since this replaces BatchNorm1d, 2d and 3d alike."""


def _synchronise(task: nn.Module, kind: type[_BatchNorm]) -> None:
    for path, old in list(task.named_modules()):
        if isinstance(old, Standardize):
            old.over_ranks = True
        if not isinstance(old, _BatchNorm):
            continue
        if type(old) not in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            raise PcsslError(
                f"{path} is a {type(old).__name__}, which cannot be synchronised. Set "
                "sync_batch_norm=False."
            )
        new = kind(old.num_features, old.eps, old.momentum, old.affine, old.track_running_stats)
        for name, tensor in (*old.named_parameters(), *old.named_buffers()):
            setattr(new, name, tensor)
        task.set_submodule(path, new.train(old.training))
