"""Sample a batch of responses from any Transformers causal LM."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import torch
from transformers import PreTrainedModel

from tersely.models.attention import is_fast
from tersely.models.cpu.blueprint import runs_natively
from tersely.models.cpu.decoder import CpuDecoder
from tersely.models.decoders import Decoder, FastDecoder, PlainDecoder, Prompt

REFILL_AT = 0.8  # of the batch


@dataclass(slots=True)
class Response:
    """One sequence to write. `drafter` guesses the tokens that follow those written so far."""

    prompt: Prompt
    seed: int
    limit: int
    drafter: Callable[[list[int]], Sequence[int]] | None = None
    stops: Collection[int] = ()  # tokens that end this response, besides the model's own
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
        return (
            response.ids[-1] in stop_ids
            or response.ids[-1] in response.stops
            or len(response.ids) == response.limit
        )

    def propose(self, drafting: bool) -> list[int]:
        response = self.response
        self.draft = ()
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
    batch: int = 2**31,
) -> None:
    """Write each response to its stop token or its limit, at most `batch` at a time and in their order."""
    decoder = _decoder(network)
    rows: list[_Row] = []
    started = 0
    while rows or started < len(responses):
        if started < len(responses) and len(rows) <= REFILL_AT * batch * decoder.refills:
            first, new = len(rows), responses[started : started + batch - len(rows)]
            started += len(new)
            rows += map(_Row, new)
            prompts = sorted({response.prompt for response in new}, key=lambda prompt: (-len(prompt), prompt))
            index = {prompt: place for place, prompt in enumerate(prompts)}
            logits = decoder.start(prompts, [index[response.prompt] for response in new])
        else:
            first, drafting = 0, decoder.drafts(len(rows))
            starts = [len(row.response.prompt) + len(row.response.ids) - 1 for row in rows]
            logits = decoder.feed([row.propose(drafting) for row in rows], starts)
        draws = [draw for row in rows[first:] for draw in row.draws[: len(row.draft) + 1]]
        tokens, logprobs = decoder.choose(logits, temperature, draws)
        finished, at = [], 0
        for place, row in enumerate(rows[first:], first):
            if row.accept(tokens, logprobs, at, stop_ids):
                finished.append(place)
            at += len(row.draft) + 1
        if finished:
            kept = _fill_gaps(len(rows), finished)
            rows = [rows[place] for place in kept]
            if kept or decoder.refills:
                decoder.keep(kept)
            if advance:
                advance(len(finished))


def _decoder(network: PreTrainedModel) -> Decoder:
    if runs_natively(network):
        return CpuDecoder(network)
    return FastDecoder(network) if is_fast(network) else PlainDecoder(network)


def _fill_gaps(count: int, dropped: list[int]) -> list[int]:
    """The rows that are left when the last ones take the dropped ones' places, which moves the fewest."""
    rows = list(range(count))
    for row in reversed(dropped):
        rows[row] = rows[-1]
        rows.pop()
    return rows
