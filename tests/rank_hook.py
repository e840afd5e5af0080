"""Imported by the ranks of a test, as a user's own module would be."""

import torch
from mmengine.hooks import Hook

from pcssl.registry import HOOKS


@HOOKS.register_module()
class SaveOwnWeights(Hook):
    def after_train(self, runner):
        own = {name: weight.detach() for name, weight in runner.task.named_parameters()}
        torch.save({"state_dict": own}, f"{runner.work_dir}/rank{runner.rank}.pth")
