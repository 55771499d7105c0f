"""The body and the head of a training pass on a CPU, as two steps of PyTorch's autograd.

They add their parameters' gradients up in place, so they hand autograd only those of their inputs.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from tersely.core.decoding import Sampling
from tersely.models.attention import Block
from tersely.models.choosing import outside
from tersely.models.cpu import rows
from tersely.models.cpu.blueprint import Blueprint
from tersely.models.cpu.kernel import Array, empty
from tersely.models.cpu.parts import Pass


class CpuScorer:
    def __init__(
        self,
        network: PreTrainedModel,
        blocks: Sequence[Block],
        gradient: Callable[[Tensor], Tensor],
        sparing: bool,
    ) -> None:
        self.plan = Blueprint(network)
        learning = torch.is_grad_enabled() and any(each.requires_grad for each in network.parameters())
        self.trip = Pass(_spans(blocks), self.plan.turns, {} if learning else None, sparing, gradient)

    def hidden(self, ids: Tensor, positions: Tensor, places: Tensor) -> Tensor:
        anchor = torch.empty(0, requires_grad=self.trip.kept is not None)
        return _Body.apply(anchor, self, ids.numpy(), positions.numpy(), places.numpy())

    def logprobs(self, hidden: Tensor, targets: Tensor, sampling: Sampling) -> Tensor:
        return _Head.apply(hidden, self, targets.numpy(), sampling)


def _spans(blocks: Sequence[Block]) -> Array:
    firsts = list(itertools.accumulate((block.rows * block.length for block in blocks), initial=0))
    spans, spare = [], firsts[-1]
    for block, first in zip(blocks, firsts, strict=False):
        prefix, start = (
            (0, 0) if block.prefix is None else (firsts[block.prefix], blocks[block.prefix].length)
        )
        for row in range(block.rows):
            spans.append((first + row * block.length, block.length, start, prefix, spare, 0, 0, 0, 0, 0))
            spare += start
    return np.array(spans)


class _Body(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, anchor: Tensor, scorer: CpuScorer, ids: Array, positions: Array, places: Array
    ) -> Tensor:
        plan, trip = scorer.plan, scorer.trip
        embedded = plan.embed(ids, positions)
        wanted = plan.body.forward(embedded, trip)[places]
        ctx.held = plan, trip, ids, positions, places, embedded, wanted
        return torch.from_numpy(plan.last_norm.forward(wanted, trip))

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[None, ...]:
        plan, trip, ids, positions, places, embedded, wanted = ctx.held
        ctx.held, dy = None, np.zeros_like(embedded)
        dy[places] = plan.last_norm.backward(wanted, slopes.numpy().copy(), trip)
        plan.embed_back(ids, positions, plan.body.backward(embedded, dy, trip), trip)
        return (None,) * 5


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, scorer: CpuScorer, targets: Array, sampling: Sampling) -> Tensor:
        weights, scale = scorer.plan.logits(hidden.detach().numpy()), 1 / sampling.temperature
        if sampling.truncates:
            logits = torch.from_numpy(weights)
            logits.masked_fill_(outside(logits, sampling, torch.from_numpy(targets)), -torch.inf)
        logprobs, sums = empty(len(targets)), empty(len(targets))
        rows.score(16 * weights.size, weights, scale, targets, logprobs, sums)
        # Less the target's share, a row is the log-prob's slope times -sum / scale.
        weights[np.arange(len(targets)), targets] -= sums
        ctx.scorer = scorer
        ctx.save_for_backward(hidden, torch.from_numpy(weights), torch.from_numpy(-scale / sums))
        return torch.from_numpy(logprobs)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None, None, None]:
        (hidden, weights, factors), head = ctx.saved_tensors, ctx.scorer.plan.head
        # Applied on the narrow side, which saves a pass over the logits.
        factors = (factors * slopes)[:, None]
        dx = head.pull(hidden * factors, weights[:, : head.outputs], None, ctx.scorer.trip)
        return dx * factors, None, None, None
