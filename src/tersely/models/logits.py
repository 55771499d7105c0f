"""From logits to sampled tokens and their log-probs, on any device."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from tersely.core.decoding import Sampling

BLOCK = 256  # a large vocabulary is searched a block at a time
NUCLEUS = 32  # tokens, which nearly always hold top-p's share


def top_k_top_p_mask(logits: Tensor, sampling: Sampling, targets: Tensor | None = None) -> Tensor:
    """[row, word]: true where top-k and then top-p leave a token out.

    A target always stays. It was sampled from within, but rounding or an update can move the edge.
    """
    logits = logits.detach().float()
    mask = logits < _lowest_kept(logits, sampling, sampling.top_k or NUCLEUS)
    return mask if targets is None else mask.scatter_(1, targets[:, None], False)


def _lowest_kept(logits: Tensor, sampling: Sampling, count: int) -> Tensor:
    """It looks at the `count` likeliest tokens, and at more only in the rows where those fall short."""
    top = logits.topk(min(count, logits.shape[1])).values
    scaled = top / sampling.temperature
    total = (scaled if sampling.top_k else logits / sampling.temperature).logsumexp(1, keepdim=True)
    running = (scaled - total).exp().cumsum(1)
    last = (running < (sampling.top_p if sampling.top_p < 1 else 2)).sum(1, keepdim=True)
    lowest = top.gather(1, last.clamp(max=top.shape[1] - 1))
    if not sampling.top_k and count < logits.shape[1] and (short := last[:, 0] == count).any():
        lowest[short] = _lowest_kept(logits[short], sampling, 16 * count)
    return lowest


def token_logprobs(logits: Tensor, targets: Tensor, sampling: Sampling) -> Tensor:
    """Each row's log-prob of its target, in the distribution that the sampler draws from."""
    scaled = logits.float() / sampling.temperature
    if sampling.truncates:
        scaled = scaled.masked_fill(top_k_top_p_mask(logits, sampling, targets), -torch.inf)
    return -cross_entropy(scaled, targets, reduction="none")


def sample_tokens(logits: Tensor, temperature: float, draws: list[float]) -> tuple[list[int], list[float]]:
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
    sums = blocks.sum(-1).to(torch.float32 if blocks.is_mps else torch.float64)  # Apple's GPUs have no fp64
    running = sums.cumsum(-1)
    targets = shares * running[:, -1:]
    block = torch.searchsorted(running, targets)
    within = 1 - (running.gather(1, block) - targets) / sums.gather(1, block)
    chosen = blocks[torch.arange(len(blocks), device=block.device), block[:, 0]]
    return block * BLOCK + _invert(chosen, within.float().clamp(1e-12, 1))
