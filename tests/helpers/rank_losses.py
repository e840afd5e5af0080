"""Run under torchrun: the contrastive losses and their gradients, from half of a batch each."""

import sys

import torch
from mmengine.dist import get_rank, get_world_size
from torch import nn

from pcssl.models.losses import NTXentLoss, SymmetricInfoNCELoss
from pcssl.runtime.launching import process_group


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(5, 4), nn.Linear(5, 4)
        self.losses = nn.ModuleList([NTXentLoss(), SymmetricInfoNCELoss()])

    def forward(self, rows):
        return sum(loss(self.first(rows[:, 0]), self.second(rows[:, 1])) for loss in self.losses)


def gradients(wrap=lambda model: model):
    torch.manual_seed(0)
    towers, rows = Towers(), torch.randn(6, 2, 5)
    model = wrap(towers)
    model(rows.chunk(get_world_size())[get_rank()]).backward()
    return [weight.grad for weight in towers.parameters()]


if __name__ == "__main__":
    with process_group("pytorch"):
        found = gradients(nn.parallel.DistributedDataParallel)
        if get_rank() == 1:
            torch.save(found, sys.argv[1])
