"""Run many sequences through a model in bounded passes, shared between threads and processes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from tersely.core.decoding import PLAIN, Sampling
from tersely.models.cpu.blueprint import runs_natively
from tersely.models.local import LocalModel
from tersely.models.scoring import Continuation, Reading, own_gradient, passes, read

# Below this width the products are too small to share between cores, and several passes at once are quicker.
NARROW = 192
MOST_WORKERS = 8

Result = TypeVar("Result")
# Takes one pass's sequence indices and their reading; gives a loss, and sums to be logged.
Loss = Callable[[list[int], Reading], tuple[Tensor, dict[str, float]]]


def backward(
    model: LocalModel,
    sequences: Sequence[Continuation],
    loss: Loss,
    sampling: Sampling | None = PLAIN,
    head: nn.Module | None = None,
) -> dict[str, float]:
    """Add the gradient of `loss`, summed over this process's passes, to the model's and the `head`'s.

    It reaches the model through the log-probs, or with no `sampling` through the hidden states.
    Returns the figures, summed over all processes.
    """
    network, extra = model.policy, list(head.parameters()) if head else []
    apart, sharded = _workers(network) > 1, network is not model.network
    for parameter in [*network.parameters(), *extra]:
        if parameter.requires_grad:
            own_gradient(parameter)  # made now, it does not end up between the passes' arrays in the heap

    def run(indices: list[int]) -> tuple[dict[str, float], dict[Tensor, Tensor]]:
        own: dict[Tensor, Tensor] = {}
        gradient = (lambda each: own.setdefault(each, torch.zeros_like(each))) if apart else own_gradient
        with model.autocast():
            reading = read(network, [sequences[index] for index in indices or [0]], sampling, gradient)
        output = reading.hidden if sampling is None else reading.logp
        value, figures = loss(indices, reading) if indices else (0 * output.sum(), {})
        if extra:
            own |= zip(
                extra,
                torch.autograd.grad(value, extra, retain_graph=True, materialize_grads=True),
                strict=True,
            )
        output.backward(torch.autograd.grad(value, output)[0])
        return figures, own

    batches = _passes(model, network, sequences)
    if sharded:  # every process must join in every pass, so those with fewer make empty ones
        batches += [[]] * (max(model.world.gather(len(batches))) - len(batches))
    totals: Counter[str] = Counter()
    # Gradients are added here, in order, so that the result does not depend on which thread wins.
    for figures, gradients in _map(network, run, batches):
        for parameter, gradient in gradients.items():
            own_gradient(parameter).add_(gradient)
        totals.update(figures)
    gathered = model.world.gather(totals)
    return {key: sum(each[key] for each in gathered) for key in gathered[-1]}


def read_all(
    model: LocalModel,
    network: PreTrainedModel,
    sequences: Sequence[Continuation],
    sampling: Sampling,
    wanted: Callable[[Reading], Tensor],
) -> list[Tensor]:
    """For each sequence, a value for each response token, on the CPU and without gradients."""

    def run(indices: list[int]) -> dict[int, Tensor]:
        batch = [sequences[index] for index in indices]
        with torch.no_grad(), model.autocast():
            flat = wanted(read(network, batch, sampling)).cpu()
        return {
            i: own.clone() for i, own in zip(indices, flat.split([len(s.ids) for s in batch]), strict=True)
        }

    parts = model.world.gather(list(_map(network, run, _passes(model, network, sequences))))
    found = {index: values for part in parts for each in part for index, values in each.items()}
    return [found[index] for index in range(len(sequences))]


def _passes(
    model: LocalModel, network: PreTrainedModel, sequences: Sequence[Continuation]
) -> list[list[int]]:
    """The indices in each of this process's passes."""
    if not (own := model.world.share(range(len(sequences)))):
        return []
    return [
        [own[i] for i in each] for each in passes(network, [sequences[i] for i in own], _workers(network))
    ]


def _map(
    network: PreTrainedModel, work: Callable[[list[int]], Result], batches: list[list[int]]
) -> Iterator[Result]:
    return _pool(workers).map(work, batches) if (workers := _workers(network)) > 1 else map(work, batches)


def _workers(network: PreTrainedModel) -> int:
    narrow = runs_natively(network) and network.config.hidden_size < NARROW
    return min(torch.get_num_threads(), MOST_WORKERS) if narrow else 1


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    def start() -> None:
        torch.get_num_threads()  # a thread's first call resets it to the process-wide count
        torch.set_num_threads(1)

    return ThreadPoolExecutor(workers, initializer=start)
