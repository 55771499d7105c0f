"""The body and the head of a training pass on a CPU, as two steps of PyTorch's autograd.

They add their parameters' gradients up in place, so they hand autograd only those of their inputs.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from tersely.core.decoding import Sampling
from tersely.core.trajectory import Tokens
from tersely.models.cpu import softmax
from tersely.models.cpu.kernel import Array, empty
from tersely.models.cpu.layers import Chain, Segment
from tersely.models.cpu.model import CpuModel

SEGMENTED_FROM = 8  # times the budget; the blocks' inputs alone then take as much as a whole pass should
SHARED_FROM = 32  # a prompt of this many tokens is read once for the completions in a micro-batch


class CpuForward:
    """The tokens go through as one flat row, with no padding. More than `budget` of them are recomputed."""

    def __init__(
        self,
        network: PreTrainedModel,
        sequences: Sequence[Tokens],
        grad_of: Callable[[Tensor], Tensor],
        budget: int,
    ) -> None:
        ids, positions, places, spans = pack(sequences)
        self.model, self.inputs = CpuModel(network), (np.column_stack([ids, positions]), np.array(places))
        learning = torch.is_grad_enabled() and any(each.requires_grad for each in network.parameters())
        kept: dict | None = {} if learning else None
        self.context = self.model.context(
            np.array(spans), kept=kept, recompute=len(ids) > budget, grad_of=grad_of
        )
        if len(ids) > SEGMENTED_FROM * budget:
            size = math.isqrt(len(blocks := self.model.body.parts))
            self.model.body = Chain(*(Segment(*blocks[at : at + size]) for at in range(0, len(blocks), size)))

    def hidden(self) -> Tensor:
        return _Body.apply(torch.empty(0, requires_grad=self.context.kept is not None), self, *self.inputs)

    def logprobs(self, hidden: Tensor, targets: Tensor, sampling: Sampling) -> Tensor:
        return _Head.apply(hidden, self, targets.numpy(), sampling)


def pack(sequences: Sequence[Tokens]) -> tuple[list[int], list[int], list[int], Sequence[tuple]]:
    """Input ids, their positions, the places that predict a completion's token, and `attention`'s spans."""
    ids, positions, places = list[int](), list[int](), list[int]()
    runs: list[tuple[int, int, int, int]] = []  # each one's first place, length, first position and prefix
    for prompt, alike in itertools.groupby(sequences, lambda sequence: sequence.prompt_ids):
        group, shared, prefix = list(alike), 0, 0
        if len(group) > 1 and len(prompt) >= SHARED_FROM:
            shared, prefix = len(prompt) - 1, len(ids)
            runs.append((prefix, shared, 0, 0))
            ids += prompt[:shared]
            positions += range(shared)
        for sequence in group:
            runs.append((len(ids), len(own := prompt[shared:] + sequence.ids[:-1]), shared, prefix))
            ids += own
            positions += range(shared, shared + len(own))
            places += range(len(ids) - len(sequence.ids), len(ids))
    spares = itertools.accumulate((start for _, _, start, _ in runs), initial=len(ids))
    spans = [(*run[:3], 0, run[3], spare) for run, spare in zip(runs, spares, strict=False)]
    return ids, positions, places, spans


class _Body(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, owner: CpuForward, tokens: Array, places: Array) -> Tensor:
        model, context = owner.model, owner.context
        embedded = model.embed(tokens, context)
        wanted = model.body.forward(embedded, context)[places]
        ctx.held = model, context, tokens, places, embedded, wanted
        return torch.from_numpy(model.last_norm.forward(wanted, context))

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[None, ...]:
        model, context, tokens, places, embedded, wanted = ctx.held
        ctx.held, dy = None, np.zeros_like(embedded)
        dy[places] = model.last_norm.backward(wanted, grads.numpy().copy(), context)
        model.embed_back(tokens, model.body.backward(embedded, dy, context), context)
        return (None,) * 4


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, owner: CpuForward, targets: Array, sampling: Sampling) -> Tensor:
        model, scale = owner.model, 1 / sampling.temperature
        weights = model.logits(hidden.detach().numpy(), owner.context)
        logprobs, sums = empty(len(targets)), empty(len(targets))
        settings = softmax.settings(model.head.outputs, sampling)
        softmax.score(16 * weights.size, weights, *settings, targets, logprobs, sums)
        # Less the target's share, a row is the log-prob's slope times -sum / scale.
        weights[np.arange(len(targets)), targets] -= sums
        ctx.owner = owner
        ctx.save_for_backward(hidden, torch.from_numpy(weights), torch.from_numpy(-scale / sums))
        return torch.from_numpy(logprobs)

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor, None, None, None]:
        (hidden, weights, factors), head = ctx.saved_tensors, ctx.owner.model.head
        # Applied on the narrow side, which saves a pass over the logits.
        factors = (factors * grads)[:, None]
        dx = head.backward(hidden * factors, weights[:, : head.outputs], None, ctx.owner.context)
        return dx * factors, None, None, None
