"""The optimizers and their schedule."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from tersely.models.local import LocalModel
from tersely.training.recipe import Stage

WARM_UP = 20  # updates
DECAY = 0.6  # the last share of a stage, over which the rate falls
MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """Momentum whose step is orthogonalised.

    PyTorch's own does that in bf16, one matrix at a time, which on a CPU takes longer than the backward pass.
    """

    def __init__(self, matrices: list[Tensor], lr: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            gradient = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradient))
            direction = gradient.lerp_(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            rows, columns = matrices[0].shape
            steps = _orthogonalise(direction.mT).mT if rows > columns else _orthogonalise(direction)
            for matrix, step in zip(matrices, steps, strict=True):
                matrix.add_(step, alpha=-group["lr"] * max(1, rows / columns) ** 0.5)


def _orthogonalise(wide: Tensor) -> Tensor:
    a, b, c = NEWTON_SCHULZ
    wide = wide / (wide.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide


class Updater:
    """Applies the gradients that a stage has accumulated."""

    def __init__(self, model: LocalModel, stage: Stage, updates: int) -> None:
        self.parameters, self.updates = list(model.network.parameters()), updates
        self.rate = stage.scratch_rate if model.card.scratch else stage.learning_rate
        embeddings = model.network.get_input_embeddings().weight
        matrices = [p for p in self.parameters if model.card.scratch and p.ndim == 2 and p is not embeddings]
        others = [p for p in self.parameters if not any(p is matrix for matrix in matrices)]
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, self.rate, betas=(0.9, 0.98), weight_decay=0, fused=True),
            *([Muon(matrices, self.rate)] if matrices else []),
        ]

    def apply(self, update: int) -> None:
        if all(parameter.grad is None for parameter in self.parameters):
            return
        if not torch.nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True).isfinite():
            raise FloatingPointError("training diverged; lower the learning rate and start a new run")
        warm_up = (update + 1) / min(WARM_UP, self.updates / 10)
        decay = (self.updates - update) / (DECAY * self.updates)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.rate * min(1, warm_up, decay)
            optimizer.step()
            optimizer.zero_grad()

    def state(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self.optimizers]

    def restore(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)
