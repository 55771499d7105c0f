"""The optimizers and their schedule."""

from collections import defaultdict
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from tersely.core.config import Config
from tersely.models.loading import unsharded
from tersely.models.lora import adapter_of
from tersely.training.context import StageContext

WARMUP = 20  # updates, or a tenth of the stage if that is less
DECAY = 0.6  # the last share of a stage, over which the rate falls
LORA_BOOST = 10  # adapters need about this many times the rate of full fine-tuning
CRITIC_RATE = 0.05
MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class OptimizerConfig(Config):
    learning_rate: float = Field(1e-5, gt=0, description="AdamW's, for a pretrained model")
    scratch_rate: float = Field(0.005, gt=0, description="Muon's and AdamW's, for a scratch model")
    warmup: int | None = Field(None, ge=0, description="updates over which the rate rises")
    max_grad_norm: float = Field(1.0, gt=0, description="a longer gradient is scaled down to this")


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


class Optimizer:
    """Applies the gradients that a stage has accumulated, in every process."""

    def __init__(
        self, config: OptimizerConfig, context: StageContext, updates: int, critic: nn.Module | None = None
    ) -> None:
        self.config, self.distributed, self.updates = config, context.distributed, updates
        network, scratch = context.model.network, context.model.metadata.scratch
        self.weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self.trained = list(self.weights.values())
        self.weights |= critic.named_parameters("critic") if critic else ()
        lora, embeddings = bool(adapter_of(network)), network.get_input_embeddings().weight
        rate = config.scratch_rate if scratch else config.learning_rate * (LORA_BOOST if lora else 1)
        matrices = [p for p in self.trained if scratch and not lora and p.ndim == 2 and p is not embeddings]
        groups = [{"params": [p for p in self.trained if p not in set(matrices)], "lr": rate}]
        groups += [{"params": list(critic.parameters()), "lr": CRITIC_RATE}] if critic else []
        adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)
        self.optimizers: list[torch.optim.Optimizer] = [adam, Muon(matrices, rate)] if matrices else [adam]
        self.groups: list[dict[str, Any]] = [group for each in self.optimizers for group in each.param_groups]
        self.rates = [group["lr"] for group in self.groups]

    def step(self, update: int) -> dict[str, float]:
        if all(weight.grad is None for weight in self.trained):
            return {}
        whole = [weight.grad for weight in self.weights.values() if not isinstance(weight, DTensor)]
        self.distributed.all_reduce([grad for grad in whole if grad is not None])
        norm = unsharded(nn.utils.clip_grad_norm_(self.trained, self.config.max_grad_norm, foreach=True))
        if not norm.isfinite():
            raise FloatingPointError("training diverged; lower the learning rate and start a new run")
        warmup = min(WARMUP, self.updates / 10) if self.config.warmup is None else max(1, self.config.warmup)
        share = min(1, (update + 1) / warmup, (self.updates - update) / (DECAY * self.updates))
        for group, rate in zip(self.groups, self.rates, strict=True):
            group["lr"] = rate * share
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return {"grad_norm": norm.item()}

    def states(self) -> dict[str, dict[str, Tensor]]:
        """Each weight's moments, by its name. The tables are the optimizers' own, and can be written to."""
        names = {weight: name for name, weight in self.weights.items()}
        return {names[p]: o.state[p] for o in self.optimizers for g in o.param_groups for p in g["params"]}
