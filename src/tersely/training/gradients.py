"""Accumulate a loss's gradient over many sequences."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor

from tersely.models.local import LocalModel
from tersely.models.scoring import Continuation, passes, token_logprobs

# Below this width the products are too small to share between cores, and two passes at once are quicker.
NARROW = 192

# Takes one pass's sequence indices and their tokens' log-probs; gives a loss, and sums to be logged.
Loss = Callable[[list[int], Tensor], tuple[Tensor, dict[str, float]]]


def backward(
    model: LocalModel, sequences: Sequence[Continuation], loss: Loss, temperature: float = 1.0
) -> dict[str, float]:
    """Add the gradient of `loss`, summed over all passes, to the model's. Returns the summed figures."""
    network, parameters = model.network, list(model.network.parameters())

    def run(indices: list[int]) -> tuple[Tensor, dict[str, float]]:
        with model.autocast():
            return loss(
                indices, token_logprobs(network, [sequences[index] for index in indices], temperature)
            )

    def run_apart(indices: list[int]) -> tuple[Sequence[Tensor], dict[str, float]]:
        value, figures = run(indices)
        return torch.autograd.grad(value, parameters, materialize_grads=True), figures

    threads, width, logged = torch.get_num_threads(), network.config.get_text_config().hidden_size, []
    if network.device.type == "cpu" and threads > 1 and width < NARROW:
        # Gradients are added here, in order, so that the result does not depend on which thread wins.
        for gradients, figures in _workers(threads // 2).map(run_apart, passes(network, sequences, 2)):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
            logged.append(figures)
    else:
        for indices in passes(network, sequences):
            value, figures = run(indices)
            value.backward()
            logged.append(figures)
    return {key: sum(figures[key] for figures in logged) for key in logged[0]}


@cache
def _workers(threads_each: int) -> ThreadPoolExecutor:
    def start() -> None:
        torch.get_num_threads()  # a thread's first call resets it to the process-wide count
        torch.set_num_threads(threads_each)

    return ThreadPoolExecutor(2, initializer=start)
