"""An engine takes sequences with `add`, and writes them with `step`. This one runs in our own process."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from transformers import PreTrainedModel

from tersely.core.decoding import NO_LIMIT, Sampling
from tersely.inference.backends.cpu.runner import CpuRunner
from tersely.inference.backends.transformers import LatentRunner, TransformersRunner
from tersely.inference.scheduler import CHECK_EVERY, LOOKAHEAD, Scheduler
from tersely.inference.sequence import SequenceState
from tersely.models.architectures import cache_shape
from tersely.models.cpu.model import is_int8, uses_kernels
from tersely.models.latent import thoughts_of

CPU_BATCH_BYTES = 5 * 2**29
USUAL_TOKENS = 512  # a batch has room for its sequences to grow this long, so that few have to start again
CPU_BATCH, GPU_BATCH = 128, 1024  # sequences at most


class Runner(Protocol):
    """Holds the running sequences' KV cache, and gives their next logits."""

    padded: bool  # these two are the scheduler's
    refills: bool
    free_rows: int  # a step of this many tokens takes hardly longer than one, so drafts may fill it
    bursts: bool  # it has `burst`, as `CpuRunner` does

    def prefill(self, prompts: Sequence[tuple[int, ...]], copies: list[int]) -> Any:
        """Read the prompts, longest first. Add a row for each index in `copies`, and return its logits."""

    def decode(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Any:
        """Write each row's tokens from its start on, and return the logits after every one of them."""

    def keep(self, rows: list[int]) -> None:
        """Keep only these rows, in this order."""

    def sample(self, logits: Any, sampling: Sampling, draws: list[float]) -> tuple[list[int], list[float]]:
        """The token that each draw picks, and its log-prob."""


def batch_limits(network: PreTrainedModel, int8: bool = False) -> tuple[int, int]:
    """The sequences, and the cached tokens, that there is memory for."""
    device, budget, most = network.device, CPU_BATCH_BYTES, CPU_BATCH
    if device.type == "cuda":  # what PyTorch has reserved but does not use is free too
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        budget, most = (torch.cuda.mem_get_info(device)[0] + spare) // 2, GPU_BATCH
    words, token_bytes = network.config.get_text_config().vocab_size, 2 * math.prod(cache_shape(network))
    if uses_kernels(network):
        row_bytes, token_bytes = 8 * words, token_bytes * (2 if int8 or is_int8(network) else 4)
        most = min(most, budget // token_bytes // USUAL_TOKENS)
    else:  # with the copies that PyTorch makes
        row_bytes, token_bytes = 64 * words, token_bytes * network.dtype.itemsize * 5 // 4
    rows = max(1, min(most, budget // 4 // row_bytes))
    return rows, (budget - rows * row_bytes) // token_bytes


class ModelEngine:
    """It keeps what it has read of earlier prompts, so make a new one after the weights change."""

    def __init__(
        self,
        network: PreTrainedModel,
        max_sequences: int,
        max_cached_tokens: int = NO_LIMIT,
        int8: bool = False,
    ) -> None:
        """`int8` samples from an 8-bit copy of fp32 weights."""
        self.runner: Runner
        if latent := thoughts_of(network):
            self.runner = LatentRunner(network)
        elif uses_kernels(network):
            self.runner = CpuRunner(network, max_cached_tokens, int8)
        else:
            self.runner = TransformersRunner(network)
        # Continuous thoughts cannot be prefilled afresh, so their sequences get room for their whole limit.
        self.scheduler = Scheduler(max_sequences, max_cached_tokens, self.runner.padded, self.runner.refills)
        self.scheduler.lookahead = NO_LIMIT if latent else LOOKAHEAD
        self.unchecked = 0  # tokens that a sequence may have written since the last look at the cache

    def add(self, sequence: SequenceState) -> None:
        self.scheduler.waiting.append(sequence)

    @torch.inference_mode()
    def step(self) -> list[SequenceState]:
        """Start more sequences, or write on. Returns those that have ended."""
        scheduler, runner = self.scheduler, self.runner
        if aborted := [place for place, each in enumerate(scheduler.running) if each.aborted]:
            return self._remove(aborted)
        if scheduler.waiting and scheduler.waiting[0].aborted:
            return [scheduler.waiting.popleft()]
        if self.unchecked >= CHECK_EVERY:
            self.unchecked = 0
            self._remove(scheduler.preempt())
        if batch := scheduler.admit():
            wanted = [(*each.prompt, *each.ids) for each in batch]
            prompts = sorted(set(wanted), key=lambda prompt: (-len(prompt), prompt))
            index = {prompt: place for place, prompt in enumerate(prompts)}
            logits = runner.prefill(prompts, [index[prompt] for prompt in wanted])
        else:
            batch = scheduler.running
            starts = [len(each.prompt) + len(each.ids) - 1 for each in batch]
            if runner.bursts and _alike(batch):
                return self._burst(batch, starts)
            fed, spare = list[list[int]](), runner.free_rows - len(batch)
            for sequence in batch:
                fed.append(sequence.propose(spare))
                spare -= len(sequence.draft)
            logits = runner.decode(fed, starts)
            self.unchecked += max(map(len, fed))
        tokens, logprobs = self._sample(logits, batch)
        ended, at = [], 0
        for place, sequence in enumerate(batch, len(scheduler.running) - len(batch)):
            if sequence.accept(tokens, logprobs, at):
                ended.append(place)
            at += len(sequence.draft) + 1
        return self._remove(ended)

    def _sample(self, logits: Any, batch: list[SequenceState]) -> tuple[list[int], list[float]]:
        """The logits have a row for each sequence's next token, and one after each drafted token."""
        draws: list[float] = []
        rows = defaultdict[Sampling, list[int]](list)
        for sequence in batch:
            if allowed := sequence.choices and sequence.allowed_ids():
                kept = logits[len(draws), allowed]
                logits[len(draws)] = -math.inf
                logits[len(draws), allowed] = kept
            rows[sequence.sampling] += range(len(draws), len(draws) + len(sequence.draft) + 1)
            draws += sequence.next_draws(len(sequence.draft) + 1)
        if len(rows) == 1:
            return self.runner.sample(logits, batch[0].sampling, draws)
        tokens, logprobs = [0] * len(draws), [0.0] * len(draws)
        for sampling, own in rows.items():
            chosen = self.runner.sample(logits[own], sampling, [draws[at] for at in own])
            for at, token, logprob in zip(own, *chosen, strict=True):
                tokens[at], logprobs[at] = token, logprob
        return tokens, logprobs

    def _burst(self, batch: list[SequenceState], starts: list[int]) -> list[SequenceState]:
        assert isinstance(self.runner, CpuRunner)
        last, draws = [e.ids[-1] for e in batch], [e.next_draws(min(CHECK_EVERY, e.room())) for e in batch]
        written = self.runner.burst(last, starts, draws, batch[0].sampling, batch[0].stop_ids)
        self.unchecked += CHECK_EVERY
        return self._remove([place for place, each in enumerate(batch) if each.extend(*written[place])])

    def _remove(self, places: list[int]) -> list[SequenceState]:
        removed = [self.scheduler.running[place] for place in places]
        if places:
            self.runner.keep(self.scheduler.remove(places))
        return removed


def _alike(batch: list[SequenceState]) -> bool:
    """Whether they can all be left to run on, under the same settings."""
    settings = batch[0].sampling, batch[0].stop_ids
    return all((e.sampling, e.stop_ids) == settings and not (e.watched or e.choices) for e in batch)
