"""Muon: momentum, orthogonalised by Newton-Schulz steps (Jordan et al., 2024).

`torch.optim.Muon` works matrix by matrix in bfloat16, which on a CPU takes longer than the rest of
a training step. This one batches matrices of one shape, and on a CPU stays in float32.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: list[Tensor], lr: float, weight_decay: float) -> None:
        shapes = dict.fromkeys(matrix.shape for matrix in matrices)
        groups = [{"params": [m for m in matrices if m.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                matrices = group["params"]
                gradient = torch.stack([matrix.grad for matrix in matrices])
                momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradient))
                momentum.lerp_(gradient, 0.05)
                update = _orthogonalise(gradient.lerp(momentum, 0.95))
                # This factor gives the update the size of AdamW's, so that one learning rate serves both.
                size = 0.2 * math.sqrt(max(matrices[0].shape))
                torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(matrices, list(update.contiguous()), alpha=-group["lr"] * size)
        return loss


def _orthogonalise(matrices: Tensor) -> Tensor:
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.mT if tall else x
