"""Pick each row's next token from its logits, on any device."""

import torch
from torch import Tensor

BLOCK = 256  # a large vocabulary is searched a block at a time


def choose(logits: Tensor, temperature: float, draws: list[float]) -> tuple[list[int], list[float]]:
    """Draws lie in (0, 1], so a token with no probability is never the first to reach one."""
    logp = (logits.float() / (temperature or 1.0)).log_softmax(-1)
    if temperature:
        shares = torch.tensor(draws, device=logp.device)[:, None]
        tokens = _invert(logp.exp(), shares)
    else:
        tokens = logp.argmax(-1, keepdim=True)
    return tokens.flatten().tolist(), logp.gather(-1, tokens).flatten().tolist()


def _invert(weights: Tensor, shares: Tensor) -> Tensor:
    """The first place in each row at which the running sum reaches that share of the whole."""
    if weights.shape[1] <= 4 * BLOCK:
        running = weights.cumsum(-1)
        return torch.searchsorted(running, shares * running[:, -1:])
    if spare := -weights.shape[1] % BLOCK:
        weights = torch.nn.functional.pad(weights, (0, spare))
    blocks = weights.unflatten(1, (-1, BLOCK))
    sums = blocks.sum(-1).double()
    running = sums.cumsum(-1)
    targets = shares * running[:, -1:]
    block = torch.searchsorted(running, targets)
    within = 1 - (running.gather(1, block) - targets) / sums.gather(1, block)
    chosen = blocks[torch.arange(len(blocks), device=block.device), block[:, 0]]
    return block * BLOCK + _invert(chosen, within.float().clamp(1e-12, 1))
