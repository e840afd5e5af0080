"""Muon (Jordan et al., 2024), which learns much more than AdamW from a few epochs.

torch's and timm's versions always orthogonalise in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from pcssl.registry import OPTIMIZERS

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.Optimizer):
    """Orthogonalised momentum for weight matrices, and AdamW without decay for all else.

    Args:
        params: The weights, or groups of them.
        lr: The learning rate of both. Muon's steps are scaled to AdamW's usual size.
        weight_decay: The decoupled weight decay of Muon's matrices.
        momentum: Muon's Nesterov momentum. AdamW's betas are (0.9, 0.999).
        sides: Muon takes the matrices whose shorter side lies in this range. Thinner ones gain
            nothing from it, and larger ones cost too much.
    """

    # As on torch's fused optimisers: while this is 1, a step changes nothing.
    found_inf: Tensor | None = None
    # The precision of the orthogonalisation. Training in bfloat16 sets it to bfloat16.
    dtype = torch.float32

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 2e-3,
        weight_decay: float = 0.05,
        momentum: float = 0.9,
        sides: tuple[int, int] = (16, 384),
    ) -> None:
        super().__init__(
            params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "sides": sides}
        )

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            min_side, max_side = group["sides"]
            matrices, others = defaultdict(list), []
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if weight.ndim == 2 and min_side <= min(weight.shape) <= max_side:
                    matrices[weight.shape].append(weight)
                else:
                    others.append(weight)
            for same_shape in matrices.values():
                self._muon(same_shape, group)
            self._adamw(others, group["lr"])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)  # which leaves the counts of steps on the CPU
        for weight, state in self.state.items():
            state.update({name: value.to(weight.device) for name, value in state.items()})

    def _state(self, weights: list[Any], name: str, scalar: bool = False) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = (
                    weight.new_zeros(()) if scalar else torch.zeros_like(weight)
                )
        return [self.state[weight][name] for weight in weights]

    def _muon(self, weights: list[Any], group: dict[str, Any]) -> None:
        lr, momentum = group["lr"], group["momentum"]
        averages = self._state(weights, "exp_avg")
        gradients = torch.stack([weight.grad for weight in weights])
        before = torch.stack([*averages, *weights])
        after = before.clone()
        average, matrices = after.chunk(2)
        ahead = gradients.lerp(average.lerp_(gradients, 1 - momentum), momentum)
        update = _orthogonalize(ahead.to(self.dtype))
        step_size = lr * 0.2 * max(weights[0].shape) ** 0.5
        matrices.mul_(1 - lr * group["weight_decay"]).sub_(update, alpha=step_size)
        if self.found_inf is not None:
            after = before.where(self.found_inf.bool(), after)
        torch._foreach_copy_([*averages, *weights], after.unbind())

    def _adamw(self, weights: list[Any], lr: float) -> None:
        averages, squares = self._state(weights, "exp_avg"), self._state(weights, "exp_avg_sq")
        adamw(
            weights,
            [weight.grad for weight in weights],
            averages,
            squares,
            [],
            self._state(weights, "step", scalar=True),
            fused=True,
            found_inf=self.found_inf,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of `[B, M, N]` matrices near 1, keeping their singular vectors."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a
        )
    return matrices
