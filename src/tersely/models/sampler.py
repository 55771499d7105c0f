"""Sample a batch of responses from any Transformers causal LM."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from tersely.models.cache import in_place_cache


@torch.inference_mode()
def sample(
    network: PreTrainedModel,
    prompts: Sequence[tuple[int, ...]],
    seeds: Sequence[int],
    *,
    temperature: float,
    max_tokens: int,
    stop_ids: Collection[int],
    advance: Callable[[int], None] | None = None,
) -> list[tuple[list[int], list[float]]]:
    """Each prompt's sampled ids, and their log-probs at this temperature (at 1 when greedy)."""
    device = network.device
    draws = _uniform_draws(prompts, seeds, max_tokens).to(device)  # [request, token]
    ids = torch.zeros(len(prompts), max_tokens, dtype=torch.long, device=device)
    logprobs = torch.zeros(len(prompts), max_tokens, device=device)
    lengths = [max_tokens] * len(prompts)

    batch = _Batch(network, prompts)
    active = list(range(len(prompts)))  # the request in each row of the batch
    requests = torch.tensor(active, device=device)
    for position in range(max_tokens):
        tokens, logprobs[requests, position] = _choose(batch.logits, temperature, draws[requests, position])
        ids[requests, position] = tokens
        stopped = [row for row, token in enumerate(tokens.tolist()) if token in stop_ids]
        for row in stopped:
            lengths[active[row]] = position + 1
        if len(stopped) == len(active) or position == max_tokens - 1:
            break
        if stopped:
            kept = _fill_gaps(len(active), stopped)
            rows = torch.tensor(kept, device=device)
            active, requests, tokens = [active[row] for row in kept], requests[rows], tokens[rows]
            batch.keep(rows)
            if advance:
                advance(len(stopped))
        batch.extend(tokens)
    if advance:
        advance(len(active))
    return [(ids[i, :length].tolist(), logprobs[i, :length].tolist()) for i, length in enumerate(lengths)]


class _Batch:
    """The sequences still being written: their cache, and the logits of their next tokens."""

    def __init__(self, network: PreTrainedModel, prompts: Sequence[tuple[int, ...]]) -> None:
        """Read each distinct prompt once, padded on the left, and copy it to the rows that share it."""
        self.network, self.cache = network, in_place_cache(network.config)
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        width = max(map(len, distinct))
        ids = torch.tensor([(0,) * (width - len(p)) + p for p in distinct], device=network.device)
        padding = torch.tensor([[width - len(p)] for p in distinct], device=network.device)
        positions = torch.arange(width, device=network.device) - padding
        self.mask = positions >= 0 if padding.any() else None
        self._forward(ids, positions.clamp(min=0))
        rows = torch.tensor([distinct[prompt] for prompt in prompts], device=network.device)
        self.logits = self.logits[rows]
        self.keep(rows)

    def keep(self, rows: Tensor) -> None:
        self.cache.reorder_cache(rows)
        self.last_position = self.last_position[rows]
        self.mask = None if self.mask is None else self.mask[rows]

    def extend(self, tokens: Tensor) -> None:
        if self.mask is not None:
            self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=True)
        self._forward(tokens[:, None], self.last_position + 1)

    def _forward(self, ids: Tensor, positions: Tensor) -> None:
        output = self.network(
            input_ids=ids,
            attention_mask=self.mask,
            position_ids=positions,
            cache=self.cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self.logits: Tensor = output.logits[:, -1]
        self.last_position: Tensor = positions[:, -1:]


def _uniform_draws(prompts: Sequence[tuple[int, ...]], seeds: Sequence[int], count: int) -> Tensor:
    """Each request has a stream of its own, so its sample does not depend on the rest of the batch."""
    streams = (
        np.random.default_rng([seed % 2**64, *prompt]) for prompt, seed in zip(prompts, seeds, strict=True)
    )
    return torch.from_numpy(np.stack([stream.random(count, dtype=np.float32) for stream in streams]))


def _choose(logits: Tensor, temperature: float, draws: Tensor) -> tuple[Tensor, Tensor]:
    logp = (logits.float() / (temperature or 1.0)).log_softmax(-1)
    if temperature:
        cumulative = logp.exp().cumsum(-1)
        # 1 - draw lies in (0, 1], so a token with no probability is never the first to reach it.
        tokens = torch.searchsorted(cumulative, (1 - draws[:, None]) * cumulative[:, -1:])
    else:
        tokens = logp.argmax(-1, keepdim=True)
    return tokens[:, 0], logp.gather(-1, tokens)[:, 0]


def _fill_gaps(count: int, dropped: list[int]) -> list[int]:
    """The rows that are left when the last ones take the dropped ones' places, which moves the fewest."""
    rows = list(range(count))
    for row in reversed(dropped):
        rows[row] = rows[-1]
        rows.pop()
    return rows
