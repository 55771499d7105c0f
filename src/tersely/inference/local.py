"""A local model as a sampler. Requests join one running batch as they come, and leave it as they end."""

import asyncio
import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, get_args

import torch
from tokenizers.decoders import DecodeStream
from transformers import PreTrainedModel

from tersely.core.concurrency import compute
from tersely.core.config import unknown
from tersely.core.decoding import NO_LIMIT
from tersely.core.errors import InputError, Overflow
from tersely.core.text import runs_away
from tersely.core.trajectory import Chat, FinishReason, Tokens, Trajectory, Turn, Usage
from tersely.inference.backends.vllm import VllmEngine, uses_vllm
from tersely.inference.engine import GPU_BATCH, ModelEngine, batch_limits
from tersely.inference.sampler import Capability, Request
from tersely.inference.sequence import SequenceState
from tersely.models.loading import BACKEND, unsharded
from tersely.models.local import LocalModel
from tersely.models.metadata import ModelMetadata

Backend = Literal["local", "transformers", "vllm"]

SETTLING = 8  # turns of the event loop in which those that were just answered can ask again
SEAM = 4  # tokens of a prefill that tell how the next one is spaced


@dataclass(slots=True)
class _Call:
    request: Request
    prompt_ids: list[int]
    prefill_ids: list[int]
    opening: str  # the thinking tag, where the prompt opened it and no prefill holds it
    ended: asyncio.Future[None]
    stream: DecodeStream | None = None
    shown: int = 0  # tokens that the stop callback has seen


class LocalSampler:
    def __init__(
        self, model: LocalModel, backend: str = "local", training: bool = False, apart: bool = False
    ) -> None:
        """Call `sync_weights` after the model changes. `apart` says that it is about to be sharded."""
        self.model, self.renderer, network = model, model.renderer, model.network
        backend = os.environ.get(BACKEND, backend) if backend == "local" else backend
        if backend not in get_args(Backend):
            raise InputError(f"{BACKEND}: {unknown('sampler', backend, get_args(Backend))}")
        if model.placement.int8 and backend != "local":
            raise InputError(f"the {backend} sampler cannot run in int8; set the dtype to float32")
        self.vllm = VllmEngine(model, training) if uses_vllm(model, backend) else None
        if not self.vllm:
            shares = model.placement.int8 or (network.dtype == model.placement.dtype and not apart)
            network = (network if shares else _inference_copy(model)).to(model.placement.device)
            network.without_kernels = backend == "transformers"
        self.network, self.threads = network, torch.get_num_threads()
        self.concurrency = 2 * (GPU_BATCH if self.vllm else batch_limits(network, model.placement.int8)[0])
        self._encode_prompt = lru_cache(self.concurrency)(model.encode_prompt)
        self.calls: dict[SequenceState, _Call] = {}
        self.arrived: list[SequenceState] = []
        self.engine: ModelEngine | VllmEngine | None = None
        self.loop: asyncio.Task | None = None

    @property
    def metadata(self) -> ModelMetadata:
        return self.model.metadata

    @torch.no_grad()
    def sync_weights(self) -> None:
        """Sample from the model's weights as they are now. If sharded, every process must call."""
        self.engine = None
        if self.vllm:
            self.vllm.sync_weights()
        elif self.network is not self.model.network:
            for own, trained in zip(self.network.parameters(), self.model.network.parameters(), strict=True):
                if trained.requires_grad:
                    own.copy_(unsharded(trained))

    async def lacks(self, capability: Capability) -> str | None:
        if capability in ("continuing", "masking") and self.metadata.thoughts:
            return "its thoughts are not text"
        checks = capability == "checking" and self.metadata.strategy != "self-correct"
        wordless = self.metadata.scratch and (capability == "language" or checks)
        return "it knows only its task's own words" if wordless else None

    def encode_prompt(self, chat: Chat) -> list[int]:
        continues = any(turn.tokens for turn in chat)  # then equal chats may differ in their ids
        return self.model.encode_prompt(chat) if continues else self._encode_prompt(chat)

    def render(self, request: Request) -> str:
        return self.renderer.decode(self.encode_prompt(request.chat))

    async def close(self) -> None:
        """Those under way are aborted, and the engine's caches go."""
        for sequence in self.calls:
            sequence.aborted = True
        if self.loop:
            await asyncio.wait([self.loop])
        self.engine = self.loop = None

    async def generate(self, request: Request) -> Trajectory:
        prompt_ids = self.encode_prompt(request.chat)
        opening = self.renderer.opening(prompt_ids)
        prefill_ids = self.renderer.encode(request.prefill.removeprefix(opening))
        sequence = self._sequence(request, (*prompt_ids, *prefill_ids))
        call = _Call(request, prompt_ids, prefill_ids, "" if request.prefill else opening, asyncio.Future())
        self.calls[sequence] = call
        self.arrived.append(sequence)
        if not self.loop or self.loop.done():
            self.loop = asyncio.create_task(self._run())
        try:
            await call.ended
        except asyncio.CancelledError:
            sequence.aborted = True
            raise
        return self._trajectory(call, sequence)

    def _sequence(self, request: Request, prompt: tuple[int, ...]) -> SequenceState:
        renderer, room = self.renderer, self.model.context - len(prompt)
        if room <= 0:
            raise Overflow(f"the response overflows the model's {self.model.context}-token context")
        steered = request.prefill or request.one_line or request.stop_callback or request.choices
        return SequenceState(
            prompt,
            request.seed,
            min(request.max_tokens or NO_LIMIT, room),
            self.metadata.sampling(request.temperature),
            renderer.line_stop_ids if request.one_line else renderer.stop_ids,
            self._in_tokens(request.drafter) if request.drafter and not steered else None,
            list(map(renderer.encode, request.choices)),
            None if request.max_tokens else lambda ids: runs_away(renderer.decode(ids)),
            watched=bool(request.stop_callback),
        )

    def _in_tokens(self, drafter: Callable[[str], str]) -> Callable[[list[int]], Sequence[int]]:
        renderer, line = self.renderer, 0

        def draft(ids: list[int]) -> Sequence[int]:
            nonlocal line
            text = renderer.decode(ids[line:])
            if "\n" in text:
                line = next(at for at in range(len(ids), line, -1) if renderer.newlines(ids[at - 1]))
            return renderer.encode(drafter(text))

        return draft

    async def _run(self) -> None:
        try:
            while self.calls:
                for _ in range(SETTLING):
                    await asyncio.sleep(0)
                # Alike prompts go together, so that they are read once and their rows are about as long.
                new, self.arrived = sorted(self.arrived, key=lambda each: (len(each.prompt), each.prompt)), []
                watched = {each: call for each, call in self.calls.items() if call.request.stop_callback}
                ended = await compute(self._step, new, bool(watched))
                for sequence, call in watched.items():
                    self._show(call, sequence)
                for call in map(self.calls.pop, ended):
                    if not call.ended.done():
                        call.ended.set_result(None)
        except BaseException as error:  # such as no memory, or Ctrl-C; later requests get a new engine
            for call in self.calls.values():
                if not call.ended.done():
                    call.ended.set_exception(error)
            self.calls, self.arrived, self.engine = {}, [], None

    def _step(self, new: list[SequenceState], once: bool) -> list[SequenceState]:
        """It stays on its thread until there is something for the event loop to do."""
        if torch.get_num_threads() != self.threads:  # each thread has a count of its own
            torch.set_num_threads(self.threads)
        with self.model.placement.autocast():
            engine = self.engine = self.engine or self.vllm or self._new_engine()
            for sequence in new:
                engine.add(sequence)
            while not ((ended := engine.step()) or once or self.arrived):
                pass
            return ended

    def _new_engine(self) -> ModelEngine:
        int8 = self.model.placement.int8
        return ModelEngine(self.network, *batch_limits(self.network, int8), int8)

    def _show(self, call: _Call, sequence: SequenceState) -> None:
        assert call.request.stop_callback
        call.stream = call.stream or DecodeStream(call.prefill_ids[-SEAM:], skip_special_tokens=False)
        for place, token in enumerate(sequence.ids[call.shown :], call.shown):
            if token not in self.renderer.stop_ids:
                piece = call.stream.step(self.renderer.backend, token) or ""
                sequence.aborted |= call.request.stop_callback(piece if place else call.opening + piece)
        call.shown = len(sequence.ids)

    def _trajectory(self, call: _Call, sequence: SequenceState) -> Trajectory:
        request, decode, ids = call.request, self.renderer.decode, sequence.ids
        seam = call.prefill_ids[-SEAM:]
        stopped = ids[-1] in self.renderer.stop_ids
        interrupted = sequence.aborted or request.choices or ids[-1] in sequence.stop_ids
        ending: FinishReason = "stop" if stopped else "interrupted" if interrupted else "length"
        if request.choices:
            text = request.choices[sequence.choices.index(sequence.open_choices()[0])]
        else:
            text = call.opening + decode(seam + ids[: len(ids) - stopped])[len(decode(seam)) :]
            text = text if stopped else text.removesuffix("\ufffd")  # half a character
        given = len(call.prefill_ids)
        loss_mask, logprobs = bytes(given) + b"\1" * len(ids), [0.0] * given + sequence.logprobs
        tokens = Tokens(call.prompt_ids, call.prefill_ids + ids, loss_mask, logprobs)
        reply = Turn.parse(request.prefill + text, tokens=tokens)
        usage = Usage(len(sequence.prompt), len(ids))
        return Trajectory((*request.chat, reply), ending, usage, mean_logprob=sum(logprobs) / len(ids))


def _inference_copy(model: LocalModel) -> PreTrainedModel:
    """In the dtype of the arithmetic, so that the weights and the cache are not cast at every token."""
    own, wanted = model.network.dtype, model.placement.dtype
    cast = {}
    for weight in model.network.parameters():
        values = weight.to(dtype=wanted if weight.dtype == own else None, copy=True)
        cast[id(weight)] = torch.nn.Parameter(values, requires_grad=False)
    return copy.deepcopy(model.network, cast)
