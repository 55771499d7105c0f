"""Sample a batch of responses from any Transformers causal LM."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from transformers import PreTrainedModel

from tersely.models.attention import is_fast
from tersely.models.decoders import Decoder, FastDecoder, PlainDecoder, Prompt

BLOCK = 256  # a large vocabulary is searched a block at a time


@dataclass(slots=True)
class Response:
    """One sequence to write. `drafter` guesses the tokens that follow those written so far."""

    prompt: Prompt
    seed: int
    limit: int
    drafter: Callable[[list[int]], Sequence[int]] | None = None
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # at the temperature; at 1 when greedy


class _Row:
    """A response's place in the batch.

    Each position has a random draw of its own, and a drafted token stays only if that draw picks it.
    So neither the drafts nor the rest of the batch can change what is sampled.
    """

    def __init__(self, response: Response) -> None:
        self.response = response
        self.rng = random.Random(f"{response.seed} {response.prompt}")
        self.draws = [1 - self.rng.random()]  # for the next token, and for one after each drafted token
        self.draft: Sequence[int] = ()

    def accept(self, tokens: list[int], logprobs: list[float], at: int, stop_ids: Collection[int]) -> bool:
        """Take this row's tokens, which begin at `at`. Returns whether it has finished."""
        count = 1
        for guess in self.draft:
            if tokens[at + count - 1] != guess or guess in stop_ids:
                break
            count += 1
        response = self.response
        response.ids += tokens[at : at + count]
        response.logprobs += logprobs[at : at + count]
        del self.draws[:count]
        return response.ids[-1] in stop_ids or len(response.ids) == response.limit

    def propose(self, drafting: bool) -> list[int]:
        response = self.response
        if drafting and response.drafter:
            self.draft = response.drafter(response.ids)[: response.limit - len(response.ids) - 1]
        while len(self.draws) <= len(self.draft):
            self.draws.append(1 - self.rng.random())
        return [response.ids[-1], *self.draft]


@torch.inference_mode()
def sample(
    network: PreTrainedModel,
    responses: Sequence[Response],
    temperature: float,
    stop_ids: Collection[int],
    advance: Callable[[int], None] | None = None,
) -> None:
    """Write each response to its stop token or its limit."""
    fast = is_fast(network)
    decoder: Decoder = FastDecoder(network) if fast else PlainDecoder(network)
    rows = [_Row(response) for response in responses]
    logits = decoder.start([response.prompt for response in responses])
    while True:
        draws = [draw for row in rows for draw in row.draws[: len(row.draft) + 1]]
        tokens, logprobs = _choose(logits, temperature, draws)
        finished, at = [], 0
        for place, row in enumerate(rows):
            if row.accept(tokens, logprobs, at, stop_ids):
                finished.append(place)
            at += len(row.draft) + 1
        if finished:
            kept = _fill_gaps(len(rows), finished)
            if advance:
                advance(len(finished))
            if not kept:
                return
            rows = [rows[place] for place in kept]
            decoder.keep(kept)
        starts = [len(row.response.prompt) + len(row.response.ids) - 1 for row in rows]
        logits = decoder.feed([row.propose(fast) for row in rows], starts)


def _choose(logits: Tensor, temperature: float, draws: list[float]) -> tuple[list[int], list[float]]:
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


def _fill_gaps(count: int, dropped: list[int]) -> list[int]:
    """The rows that are left when the last ones take the dropped ones' places, which moves the fewest."""
    rows = list(range(count))
    for row in reversed(dropped):
        rows[row] = rows[-1]
        rows.pop()
    return rows
