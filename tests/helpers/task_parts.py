"""Tasks, hooks and data that put the engine to the test. Ranks import this as a user's module."""

import os
import signal
import time
from copy import deepcopy
from pathlib import Path

import torch
from mmengine.hooks import Hook
from torch import nn
from torch.utils.data import get_worker_info

from pcssl.datasets import ProceduralShapes
from pcssl.errors import PcsslError
from pcssl.evaluation.probes.classifiers import KNNProbe
from pcssl.models.backbones import Backbone
from pcssl.models.losses import NTXentLoss, SymmetricInfoNCELoss
from pcssl.models.tasks import Task
from pcssl.registry import DATASETS, HOOKS, MODELS, PROBES
from pcssl.runtime.collectives import rank
from pcssl.structures import BackboneOutput


@MODELS.register_module()
class PlainNet(Backbone):
    """Without `norm`, it has neither batch statistics nor dropout."""

    pooled_width = 12

    def __init__(self, norm=False, spare=False):
        super().__init__()
        self.spare = nn.Linear(1, 1) if spare else None
        middle = nn.BatchNorm1d(12) if norm else nn.Identity()
        self.net = nn.Sequential(nn.Linear(3, 12), middle, nn.GELU(), nn.Linear(12, 12))

    def forward(self, batch):
        return BackboneOutput(self.net(batch.coords).view(len(batch), -1, 12).amax(dim=1), [])


@MODELS.register_module()
class Contrast(Task):
    """Both contrastive losses, and one by sample."""

    def __init__(self, **inherited):
        super().__init__(**inherited)
        self.losses = nn.ModuleList([NTXentLoss(), SymmetricInfoNCELoss()])

    def loss(self, batch, generator):
        first, second = (self.backbone(self.augment(batch, generator)).pooled for _ in range(2))
        own = (first - generator.normal(12)).square().mean()
        return {"loss": own + sum(loss(first, second) for loss in self.losses)}


@MODELS.register_module()
class Adversarial(Task):
    """Two optimisers, dropout, a momentum encoder, and a queue that differs by rank."""

    optimizers = {"critic": ("critic",), "encoder": ("backbone",)}  # noqa: RUF012

    def __init__(self, **inherited):
        super().__init__(**inherited)
        self.critic = nn.Sequential(nn.Dropout(0.3), nn.Linear(12, 1))
        self.slow = deepcopy(self.backbone).requires_grad_(False)
        self.register_buffer("queue", torch.zeros(5, 12))

    def prepare(self, dataset):
        self.queue.fill_(0.5)

    def loss(self, batch, generator):
        view = self.augment(batch, generator)
        features = self.backbone(view).pooled
        if self.turn == "critic":
            real = self.critic(generator.normal(12))
            return {"loss": (real - 1).square().mean() + self.critic(features.detach()).mean()}
        self.newest = self.slow(view).pooled[:1]
        return {"loss": (features @ self.queue.T).square().mean() - self.critic(features).mean()}

    @torch.no_grad()
    def after_step(self):
        self.queue = torch.cat([self.newest, self.queue[:-1]])
        for slow, fast in zip(self.slow.parameters(), self.backbone.parameters(), strict=True):
            slow.lerp_(fast, 0.1)


@MODELS.register_module()
class Faulty(Task):
    """Goes wrong in any pass that holds one of the samples at the places `bad`."""

    def __init__(self, fault, bad, **inherited):
        super().__init__(**inherited)
        self.fault, self.bad = fault, set(bad)
        self.register_buffer("steps", torch.zeros(()))

    def loss(self, batch, generator):
        fault = self.fault if self.bad & set(batch.indices) else None
        if fault == "memory":
            torch.empty(1 << 60, dtype=torch.uint8)
        batch.coords[0] *= {"loss": torch.nan, "statistic": 1e25}.get(fault, 1)
        features = self.backbone(batch).pooled
        if fault == "gradient":
            features.register_hook(lambda gradient: gradient / 0)
        return {"loss": features.float().square().mean()}

    def after_step(self):
        self.steps += 1


@DATASETS.register_module()
class FailingInWorkers(ProceduralShapes):
    """Once the file FAULT_AFTER exists, a loader's worker does what WORKER_FAULT says."""

    def __getitem__(self, key):
        if get_worker_info() and os.path.exists(os.environ.get("FAULT_AFTER", "")):
            if os.environ.get("WORKER_FAULT") == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if os.environ.get("WORKER_FAULT") == "refuse":
                raise PcsslError("chair.ply is cut off. Copy it again.")
        return super().__getitem__(key)


@PROBES.register_module()
class SlowProbe(KNNProbe):
    def predict(self, *data):
        time.sleep(float(os.environ["PCSSL_TIMEOUT"]) + 1)
        return super().predict(*data)


@HOOKS.register_module()
class Saboteur(Hook):
    """Acts by variables, so that the config is that of an unbroken run.

    SIGNAL_AT="stage step rank signal" signals that rank and its workers, unless the file ONCE
    exists, which it then creates. HOLD_AT="step" waits while the file HOLD exists.
    """

    def before_train_epoch(self, runner):
        if os.environ.get("RUN_AHEAD"):
            runner.train_loop.stepper.runs_ahead = True

    def before_train_iter(self, runner, **step):
        *place, name = os.environ.get("SIGNAL_AT", "-").split()
        if place == [runner.stage.name, str(runner.iter), str(rank())]:
            if once := os.environ.get("ONCE"):
                if Path(once).exists():
                    return
                Path(once).touch()
            os.killpg(0, getattr(signal, name))
        if os.environ.get("HOLD_AT") == str(runner.iter):
            print("holding", flush=True)
            while Path(os.environ["HOLD"]).exists():
                time.sleep(0.02)

    def after_train(self, runner):
        if folder := os.environ.get("OWN_WEIGHTS"):
            own = {"state_dict": runner.task.state_dict()}
            torch.save(own, f"{folder}/{runner.stage.name}{rank()}.pth")
