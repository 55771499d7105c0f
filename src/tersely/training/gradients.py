"""Accumulate a loss's gradient over many sequences."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from tersely.models.cpu.blueprint import runs_natively
from tersely.models.local import LocalModel
from tersely.models.scoring import Continuation, own_gradient, passes, token_logprobs

# Below this width the products are too small to share between cores, and several passes at once are quicker.
NARROW = 192
MOST_WORKERS = 8

Result = TypeVar("Result")
# Takes one pass's sequence indices and their tokens' log-probs; gives a loss, and sums to be logged.
Loss = Callable[[list[int], Tensor], tuple[Tensor, dict[str, float]]]


def backward(
    model: LocalModel, sequences: Sequence[Continuation], loss: Loss, temperature: float = 1.0
) -> dict[str, float]:
    """Add the gradient of `loss`, summed over all passes, to the model's. Returns the summed figures."""
    apart = _workers(model.network) > 1
    for parameter in model.network.parameters():
        if parameter.requires_grad and parameter.is_cpu:
            own_gradient(parameter)  # made now, it does not end up between the passes' arrays in the heap

    def run(indices: list[int]) -> tuple[dict[str, float], dict[Tensor, Tensor]]:
        own: dict[Tensor, Tensor] = {}
        gradient = (lambda each: own.setdefault(each, torch.zeros_like(each))) if apart else own_gradient
        with model.autocast():
            batch = [sequences[index] for index in indices]
            value, figures = loss(indices, token_logprobs(model.network, batch, temperature, gradient))
        value.backward()
        return figures, own

    totals: dict[str, float] = defaultdict(float)
    # Gradients are added here, in order, so that the result does not depend on which thread wins.
    for figures, gradients in map_passes(model.network, sequences, run):
        for parameter, gradient in gradients.items():
            own_gradient(parameter).add_(gradient)
        for key, value in figures.items():
            totals[key] += value
    return dict(totals)


def map_passes(
    network: PreTrainedModel, sequences: Sequence[Continuation], work: Callable[[list[int]], Result]
) -> Iterator[Result]:
    """What `work` makes of each pass's sequence indices, in order."""
    workers = _workers(network)
    return (_pool(workers).map if workers > 1 else map)(work, passes(network, sequences, workers))


def _workers(network: PreTrainedModel) -> int:
    narrow = runs_natively(network) and network.config.hidden_size < NARROW
    return min(torch.get_num_threads(), MOST_WORKERS) if narrow else 1


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    def start() -> None:
        torch.get_num_threads()  # a thread's first call resets it to the process-wide count
        torch.set_num_threads(1)

    return ThreadPoolExecutor(workers, initializer=start)
