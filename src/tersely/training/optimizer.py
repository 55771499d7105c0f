"""The optimizers and their schedule."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from tersely.models.adapters import adapted
from tersely.models.local import LocalModel
from tersely.training.recipe import Stage
from tersely.training.sharding import gathered, is_shard, like, synchronise

WARM_UP = 20  # updates
DECAY = 0.6  # the last share of a stage, over which the rate falls
LORA_BOOST = 10  # adapters need about this many times the rate of full fine-tuning
CRITIC_RATE = 0.05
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
    """Applies the gradients that a stage has accumulated, in every process."""

    def __init__(
        self, model: LocalModel, stage: Stage, updates: int, critic: nn.Module | None = None
    ) -> None:
        self.model, self.updates = model, updates
        trained = [weight for weight in model.policy.parameters() if weight.requires_grad]
        self.whole, self.shards = [p for p in trained if not is_shard(p)], list(filter(is_shard, trained))
        self.head = list(critic.parameters()) if critic else []
        lora, embeddings = bool(adapted(model.network)), model.policy.get_input_embeddings().weight
        rate = stage.scratch_rate if model.card.scratch else stage.learning_rate * (LORA_BOOST if lora else 1)
        muon = model.card.scratch and not lora
        matrices: list[Tensor] = [p for p in self.whole if muon and p.ndim == 2 and p is not embeddings]
        others = [p for p in self.whole if not any(p is matrix for matrix in matrices)]
        kinds = ((others, rate), (self.shards, rate), (self.head, CRITIC_RATE))
        groups = [{"params": weights, "lr": own} for weights, own in kinds if weights]
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True),
            *([Muon(matrices, rate)] if matrices else []),
        ]
        self.rates = [group["lr"] for group in self._groups()]

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def apply(self, update: int) -> None:
        if all(weight.grad is None for weight in self.whole + self.shards):
            return
        self.model.world.add_up([weight.grad for weight in self.whole + self.head if weight.grad is not None])
        self._clip()
        warm_up = (update + 1) / min(WARM_UP, self.updates / 10)
        decay = (self.updates - update) / (DECAY * self.updates)
        for group, rate in zip(self._groups(), self.rates, strict=True):
            group["lr"] = rate * min(1, warm_up, decay)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        synchronise(self.model, from_policy=True)

    def _clip(self) -> None:
        kinds = list(filter(None, (self.whole, self.shards)))
        norms = [gathered(get_total_norm([weight.grad for weight in kind], foreach=True)) for kind in kinds]
        if not (norm := torch.stack(norms).norm()).isfinite():
            raise FloatingPointError("training diverged; lower the learning rate and start a new run")
        for kind in kinds:
            clip_grads_with_norm_(kind, 1.0, norm, foreach=True)

    def state(self) -> list[dict[str, Any]]:
        """With whole tensors, for the first process to write."""
        states = [optimizer.state_dict() for optimizer in self.optimizers]
        for state in states:
            state["state"] = {
                i: {k: gathered(v) for k, v in own.items()} for i, own in state["state"].items()
            }
        return states

    def restore(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)
            for weight, own in optimizer.state.items():
                own |= {key: like(weight, value) for key, value in own.items()}
