"""Sample a batch of responses from any Transformers causal LM."""

import math
import random
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel

from tersely.core.decoding import NO_LIMIT, Sampling
from tersely.models.attention import is_fast
from tersely.models.choosing import outside
from tersely.models.cpu.blueprint import runs_natively
from tersely.models.cpu.decoder import CpuDecoder
from tersely.models.decoders import Decoder, FastDecoder, PlainDecoder, Prompt
from tersely.models.latent import LatentDecoder, thoughts_of

REFILL_AT = 0.8  # of the batch
ALLOWANCE = 128  # tokens that a row is expected to grow by, when it is admitted
CHECK_EVERY = 32  # steps, between looks at how full the cache is
LOOP_CHECK = 128  # tokens, between looks for a loop


@dataclass(slots=True, eq=False)
class Response:
    """One sequence to write. `drafter` guesses the tokens that follow those written so far."""

    prompt: Prompt
    seed: int
    limit: int
    drafter: Callable[[list[int]], Sequence[int]] | None = None
    stops: Collection[int] = ()  # tokens that end this response, besides the model's own
    options: Sequence[list[int]] = ()  # it must begin like one of these, and ends once only one is left
    loops: Callable[[list[int]], bool] | None = None  # if it says so, the response is cut off
    dropped: bool = False  # set it to end the response where it stands
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # at the temperature; at 1 when greedy

    def length(self, more: int) -> int:
        """Its positions in the cache after that many more tokens."""
        return len(self.prompt) + min(self.limit, len(self.ids) + more)

    def open_options(self) -> list[list[int]]:
        return [option for option in self.options if option[: len(self.ids)] == self.ids]

    def allowed(self) -> list[int]:
        return sorted({option[len(self.ids)] for option in self.open_options()})


class _Row:
    """A response's place in the batch.

    Each position has a random draw of its own, and a drafted token stays only if that draw picks it.
    So neither the drafts nor the rest of the batch can change what is sampled.
    """

    def __init__(self, response: Response, sampling: Sampling) -> None:
        self.response, self.sampling = response, sampling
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
            or (bool(response.options) and len(response.open_options()) == 1)
            or bool(
                response.loops and len(response.ids) % LOOP_CHECK < count and response.loops(response.ids)
            )
        )

    def propose(self, drafting: bool) -> list[int]:
        response = self.response
        self.draft = ()
        if drafting and response.drafter:
            self.draft = response.drafter(response.ids)[: response.limit - len(response.ids) - 1]
        while len(self.draws) <= len(self.draft):
            self.draws.append(1 - self.rng.random())
        return [response.ids[-1], *self.draft]


class Batch:
    """Responses being written, in the order given. More may join at any step.

    It holds at most `size` rows and `capacity` cached tokens. When the rows outgrow that, the shortest wait
    again, and are read afresh once there is room. So a high limit costs nothing until a response uses it.
    """

    def __init__(
        self,
        network: PreTrainedModel,
        stop_ids: Collection[int],
        size: int,
        capacity: int = NO_LIMIT,
        remember: bool = False,
    ):
        """With `remember`, a prompt that begins like an earlier one is read only from where they part."""
        self.stop_ids, self.size, self.capacity = stop_ids, size, capacity
        self.decoder, self.steps = _decoder(network, remember), 0
        # Continuous thoughts cannot be read afresh, so their rows get room for their whole limit.
        self.allowance = NO_LIMIT if thoughts_of(network) else ALLOWANCE
        self.waiting: deque[_Row] = deque()
        self.rows: list[_Row] = []

    def add(self, response: Response, sampling: Sampling) -> None:
        self.waiting.append(_Row(response, sampling))

    def _cached(self, lengths: list[int]) -> int:
        """A decoder that cannot refill pads its rows to the longest."""
        return sum(lengths) if self.decoder.refills else len(lengths) * max(lengths, default=0)

    def _admit(self) -> list[_Row]:
        if not self.waiting or len(self.rows) > REFILL_AT * self.size * self.decoder.refills:
            return []
        lengths, new = [row.response.length(self.allowance) for row in self.rows], list[_Row]()
        if self._cached(lengths) > REFILL_AT * self.capacity:
            return []
        while self.waiting and len(lengths) < self.size:
            lengths.append(self.waiting[0].response.length(self.allowance))
            if len(lengths) > 1 and self._cached(lengths) > self.capacity:
                break
            new.append(self.waiting.popleft())
        return new

    def _preempt(self) -> None:
        lengths = [row.response.length(CHECK_EVERY) for row in self.rows]
        kept = sorted(range(len(lengths)), key=lambda place: -lengths[place])
        while len(kept) > 1 and self._cached([lengths[place] for place in kept]) > self.capacity:
            (row := self.rows[kept.pop()]).propose(drafting=False)
            self.waiting.appendleft(row)
        if len(kept) < len(lengths):
            self._remove(sorted(set(range(len(lengths))) - set(kept)))

    @torch.inference_mode()
    def step(self) -> list[Response]:
        """Start more responses, or write on. Returns those that have ended."""
        if dropped := [place for place, row in enumerate(self.rows) if row.response.dropped]:
            return self._remove(dropped)
        if self.waiting and self.waiting[0].response.dropped:
            return [self.waiting.popleft().response]
        self.steps += 1
        if self.steps % CHECK_EVERY == 0:
            self._preempt()
        rows, decoder = self.rows, self.decoder
        if admitted := self._admit():
            first = len(rows)
            rows += admitted
            new = [(*row.response.prompt, *row.response.ids) for row in admitted]
            prompts = sorted(set(new), key=lambda prompt: (-len(prompt), prompt))
            index = {prompt: place for place, prompt in enumerate(prompts)}
            logits = decoder.start(prompts, [index[prompt] for prompt in new])
        else:
            first, drafting = 0, decoder.drafts(len(rows))
            starts = [len(row.response.prompt) + len(row.response.ids) - 1 for row in rows]
            logits = decoder.feed([row.propose(drafting) for row in rows], starts)
        tokens, logprobs = self._choose(logits, rows[first:])
        finished, at = [], 0
        for place, row in enumerate(rows[first:], first):
            if row.accept(tokens, logprobs, at, self.stop_ids):
                finished.append(place)
            at += len(row.draft) + 1
        return self._remove(finished) if finished else []

    def _choose(self, logits: Any, rows: list[_Row]) -> tuple[list[int], list[float]]:
        draws: list[float] = []
        places = defaultdict[Sampling, list[int]](list)
        for row in rows:
            if allowed := row.response.options and row.response.allowed():
                kept = logits[len(draws), allowed]
                logits[len(draws)] = -math.inf
                logits[len(draws), allowed] = kept
            places[row.sampling] += range(len(draws), len(draws) + len(row.draft) + 1)
            draws += row.draws[: len(row.draft) + 1]
        if len(places) == 1:
            return self._draw(logits, rows[0].sampling, draws)
        tokens, logprobs = [0] * len(draws), [0.0] * len(draws)
        for sampling, own in places.items():
            chosen = self._draw(logits[own], sampling, [draws[at] for at in own])
            for at, token, logprob in zip(own, *chosen, strict=True):
                tokens[at], logprobs[at] = token, logprob
        return tokens, logprobs

    def _draw(self, logits: Any, sampling: Sampling, draws: list[float]) -> tuple[list[int], list[float]]:
        if sampling.truncates:
            shared = torch.as_tensor(logits)  # the CPU kernels' array, changed in place
            shared.masked_fill_(outside(shared, sampling), -math.inf)
        return self.decoder.choose(logits, sampling.temperature, draws)

    def _remove(self, places: list[int]) -> list[Response]:
        ended, kept = [self.rows[place].response for place in places], _fill_gaps(len(self.rows), places)
        self.rows = [self.rows[place] for place in kept]
        if kept or self.decoder.refills:
            self.decoder.keep(kept)
        return ended


def sample(
    network: PreTrainedModel,
    responses: Sequence[Response],
    sampling: Sampling,
    stop_ids: Collection[int],
    advance: Callable[[int], None] | None = None,
    batch: int = 2**31,
    capacity: int = NO_LIMIT,
) -> None:
    """Write each response to its stop token or its limit, at most `batch` at a time and in their order."""
    writing = Batch(network, stop_ids, batch, capacity)
    for response in responses:
        writing.add(response, sampling)
    while writing.rows or writing.waiting:
        if (ended := writing.step()) and advance:
            advance(len(ended))


def _decoder(network: PreTrainedModel, remember: bool) -> Decoder:
    if thoughts := thoughts_of(network):
        return LatentDecoder(network, thoughts)
    if runs_natively(network):
        return CpuDecoder(network, remember)
    return FastDecoder(network) if is_fast(network) else PlainDecoder(network)


def _fill_gaps(count: int, dropped: list[int]) -> list[int]:
    """The rows that are left when the last ones take the dropped ones' places, which moves the fewest."""
    rows = list(range(count))
    for row in reversed(dropped):
        rows[row] = rows[-1]
        rows.pop()
    return rows
