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
from tersely.core.trajectory import Tokens
from tersely.models.cpu import rows
from tersely.models.cpu.kernel import Array, empty
from tersely.models.cpu.layers import PassContext
from tersely.models.cpu.model import CpuModel
from tersely.models.logits import top_k_top_p_mask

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
        self.model, (*self.inputs, spans) = CpuModel(network), map(np.array, pack(sequences))
        learning = torch.is_grad_enabled() and any(each.requires_grad for each in network.parameters())
        recompute = len(self.inputs[0]) > budget
        self.context = PassContext(spans, self.model.rope, {} if learning else None, recompute, grad_of)

    def hidden(self) -> Tensor:
        return _Body.apply(torch.empty(0, requires_grad=self.context.kept is not None), self, *self.inputs)

    def logprobs(self, hidden: Tensor, targets: Tensor, sampling: Sampling) -> Tensor:
        return _Head.apply(hidden, self, targets.numpy(), sampling)


def pack(sequences: Sequence[Tokens]) -> tuple[list[int], list[int], list[int], list[tuple[int, ...]]]:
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
    return (
        ids,
        positions,
        places,
        [(*run, spare, 0, 0, 0, 0, 0) for run, spare in zip(runs, spares, strict=False)],
    )


class _Body(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, anchor: Tensor, owner: CpuForward, ids: Array, positions: Array, places: Array
    ) -> Tensor:
        model, context = owner.model, owner.context
        embedded = model.embed(ids, positions)
        wanted = model.body.forward(embedded, context)[places]
        ctx.held = model, context, ids, positions, places, embedded, wanted
        return torch.from_numpy(model.last_norm.forward(wanted, context))

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[None, ...]:
        model, context, ids, positions, places, embedded, wanted = ctx.held
        ctx.held, dy = None, np.zeros_like(embedded)
        dy[places] = model.last_norm.backward(wanted, grads.numpy().copy(), context)
        model.embed_back(ids, positions, model.body.backward(embedded, dy, context), context)
        return (None,) * 5


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, owner: CpuForward, targets: Array, sampling: Sampling) -> Tensor:
        weights, scale = owner.model.logits(hidden.detach().numpy()), 1 / sampling.temperature
        if sampling.truncates:
            logits = torch.from_numpy(weights)
            logits.masked_fill_(top_k_top_p_mask(logits, sampling, torch.from_numpy(targets)), -torch.inf)
        logprobs, sums = empty(len(targets)), empty(len(targets))
        rows.score(16 * weights.size, weights, scale, targets, logprobs, sums)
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
