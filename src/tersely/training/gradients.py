"""Run many sequences through the model in micro-batches, shared between threads and processes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tersely.core.decoding import PLAIN, Sampling
from tersely.core.trajectory import Tokens
from tersely.models.cpu.model import NARROW, uses_kernels
from tersely.models.logprobs import Output, compute_logprobs, grad_buffer, micro_batches
from tersely.training.context import StageContext

MOST_THREADS = 8

Result = TypeVar("Result")
# Takes one micro-batch's sequence indices and their output; gives a loss, and sums to be logged.
Loss = Callable[[list[int], Output], tuple[Tensor, dict[str, float]]]


def backward(
    context: StageContext,
    sequences: Sequence[Tokens],
    loss: Loss,
    sampling: Sampling | None = PLAIN,
    head: nn.Module | None = None,
) -> dict[str, float]:
    """Add the gradient of `loss`, summed over this process's micro-batches, to the model's and the `head`'s.

    It reaches the model through the log-probs, or with no `sampling` through the hidden states.
    Returns the figures, summed over all processes.
    """
    model, extra, apart = context.model, list(head.parameters()) if head else [], _threads(context) > 1
    for parameter in [*model.network.parameters(), *extra]:
        if parameter.requires_grad:
            grad_buffer(parameter)  # made now, it does not end up between the activations in the heap

    def run(indices: list[int]) -> tuple[dict[str, float], dict[Tensor, Tensor]]:
        grads: dict[Tensor, Tensor] = {}
        grad_of = (lambda each: grads.setdefault(each, torch.zeros_like(each))) if apart else grad_buffer
        with model.placement.autocast():
            batch = [sequences[index] for index in indices or [0]]
            output = compute_logprobs(model.network, batch, sampling, grad_of)
        through = output.hidden if sampling is None else output.logprobs
        value, figures = loss(indices, output) if indices else (0 * through.sum(), {})
        if extra:
            own = torch.autograd.grad(value, extra, retain_graph=True, materialize_grads=True)
            grads |= zip(extra, own, strict=True)
        through.backward(torch.autograd.grad(value, through)[0])
        return figures, grads

    totals: Counter[str] = Counter()
    # Gradients are added here, in order, so that the result does not depend on which thread wins.
    for figures, grads in _map(context, run, sequences):
        for parameter, grad in grads.items():
            grad_buffer(parameter).add_(grad)
        totals.update(figures)
    gathered = context.distributed.gather(totals)
    return {key: sum(each[key] for each in gathered) for key in gathered[-1]}


def forward(
    context: StageContext,
    sequences: Sequence[Tokens],
    sampling: Sampling = PLAIN,
    wanted: Callable[[Output], Tensor] = lambda output: output.logprobs,
) -> list[Tensor]:
    """For each sequence, a value for each of its completion's tokens, on the CPU and without gradients."""

    def run(indices: list[int]) -> dict[int, Tensor]:
        batch = [sequences[index] for index in indices or [0]]
        with torch.no_grad(), context.model.placement.autocast():
            flat = wanted(compute_logprobs(context.model.network, batch, sampling)).cpu()
        return dict(zip(indices, map(Tensor.clone, flat.split([len(s.ids) for s in batch])), strict=False))

    parts = context.distributed.gather(list(_map(context, run, sequences)))
    found = {index: values for part in parts for each in part for index, values in each.items()}
    return [found[index] for index in range(len(sequences))]


def sft_loss(context: StageContext, sequences: Sequence[Tokens]) -> dict[str, float]:
    """Accumulate the gradient of the mean cross-entropy over the tokens in the loss masks."""
    count = sum(sequence.loss_mask.count(1) for sequence in sequences)

    def cross_entropy(indices: list[int], output: Output) -> tuple[Tensor, dict[str, float]]:
        mask = np.frombuffer(b"".join(sequences[index].loss_mask for index in indices), np.uint8)
        weights = torch.from_numpy(mask * np.float32(1 / count)).to(output.logprobs.device)
        loss = -(output.logprobs * weights).sum()
        return loss, {"loss": loss.item(), "supervised_tokens": len(mask)}

    return backward(context, sequences, cross_entropy)


def _map(
    context: StageContext, work: Callable[[list[int]], Result], sequences: Sequence[Tokens]
) -> Iterator[Result]:
    """The work on each of this process's micro-batches, which are lists of indices."""
    network, threads = context.model.network, _threads(context)
    own = context.distributed.share(range(len(sequences)))
    with context.model.placement.autocast():
        places = micro_batches(network, [sequences[index] for index in own], threads) if own else []
    batches = [[own[place] for place in batch] for batch in places]
    if hasattr(network, "sharded_forward"):  # every process must join in each, so some make empty ones
        batches += [[]] * (max(context.distributed.gather(len(batches))) - len(batches))
    return _pool(threads).map(work, batches) if threads > 1 else map(work, batches)


def _threads(context: StageContext) -> int:
    with context.model.placement.autocast():
        narrow = uses_kernels(network := context.model.network) and network.config.hidden_size < NARROW
    return min(torch.get_num_threads(), MOST_THREADS) if narrow else 1


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    def start() -> None:
        torch.get_num_threads()  # a thread's first call resets it to the process-wide count
        torch.set_num_threads(1)

    return ThreadPoolExecutor(threads, initializer=start)
