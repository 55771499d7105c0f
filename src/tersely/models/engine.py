"""A local model as a backend. Calls join one running batch as they come, and leave it as they end."""

import asyncio
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

import torch
from tokenizers.decoders import DecodeStream

from tersely.core.concurrency import compute
from tersely.core.records import Reply
from tersely.models.base import Need, Request
from tersely.models.local import LocalModel
from tersely.models.sampler import Batch, Response

SETTLING = 8  # turns of the event loop in which those that were just answered can ask again
SEAM = 4  # tokens of the lead that tell how the next one is spaced


@dataclass(slots=True)
class _Call:
    request: Request
    response: Response
    reply: asyncio.Future[Reply]
    seam: list[int]
    opening: str  # the thinking tag, where the prompt opened it and no lead holds it
    stream: DecodeStream | None = None
    shown: int = 0


class Engine:
    """It keeps what it has read of earlier prompts, so make a new one after the weights change."""

    def __init__(self, model: LocalModel) -> None:
        self.model, self.card = model, model.card
        self.width, self.decoder = 2 * model.room()[0], model.tokenizer.backend_tokenizer
        self.prompt_ids = lru_cache(self.width)(lambda chat: model.encode_prompts([chat])[0])
        self.threads = torch.get_num_threads()
        self.arrived: list[_Call] = []
        self.calls: dict[Response, _Call] = {}
        self.batch: Batch | None = None
        self.pump: asyncio.Task | None = None

    async def lacks(self, need: Need) -> str | None:
        if need in ("continuing", "masking") and self.card.thoughts:
            return "its thoughts are not text"
        wordy = need == "language" or (need == "checking" and self.card.strategy != "self-correct")
        return "it knows only its task's own words" if wordy and self.card.scratch else None

    async def complete(self, request: Request) -> Reply:
        prompt = self.prompt_ids(request.chat)
        response, opening = self.model.blank(request, prompt), self.model.template.opening(prompt)
        seam = list(response.prompt[len(prompt) :][-SEAM:])
        call = _Call(request, response, asyncio.Future(), seam, "" if request.lead else opening)
        self.arrived.append(call)
        if not self.pump or self.pump.done():
            self.pump = asyncio.create_task(self._pump())
        try:
            return await call.reply
        except asyncio.CancelledError:
            response.dropped = True
            raise

    def show(self, request: Request) -> str:
        return self.decoder.decode(self.prompt_ids(request.chat), False)

    async def close(self) -> None:
        if self.pump:
            self.pump.cancel()

    async def _pump(self) -> None:
        try:
            while self.arrived or self.calls:
                for _ in range(SETTLING):
                    await asyncio.sleep(0)
                # Alike prompts go together, so that they are read once and their rows are about as long.
                new = sorted(self.arrived, key=lambda call: (len(call.response.prompt), call.response.prompt))
                self.calls |= {call.response: call for call in new}
                self.arrived = []
                ended = await compute(self._step, new)
                self._show_progress(ended)
                for call in map(self.calls.pop, ended):
                    if not call.reply.done():
                        call.reply.set_result(self._reply(call))
        except Exception as error:  # such as running out of memory; later calls get a new batch
            for call in [*self.calls.values(), *self.arrived]:
                if not call.reply.done():
                    call.reply.set_exception(error)
            self.calls, self.arrived, self.batch = {}, [], None

    def _step(self, new: list[_Call]) -> list[Response]:
        model, responses = self.model, [call.response for call in new]
        if model.server:  # only training comes this way, and it watches nothing
            for temperature in {call.request.temperature for call in new}:
                alike = [call.response for call in new if call.request.temperature == temperature]
                model.server.sample(alike, self.card.sampling(temperature), model.stop_ids, None)
            return responses
        if torch.get_num_threads() != self.threads:  # each thread has a count of its own
            torch.set_num_threads(self.threads)
        with model.autocast():
            batch = self.batch = self.batch or Batch(
                model.network, model.stop_ids, *model.room(), remember=True
            )
            for call in new:
                batch.add(call.response, self.card.sampling(call.request.temperature))
            return batch.step()

    def _show_progress(self, ended: list[Response]) -> None:
        writing = [row.response for row in self.batch.rows] if self.batch else []
        for call in map(self.calls.__getitem__, ended + writing):
            if watch := call.request.watch:
                call.stream = call.stream or DecodeStream(call.seam, skip_special_tokens=False)
                for place, token in enumerate(call.response.ids[call.shown :], call.shown):
                    if token not in self.model.stop_ids:
                        piece = call.stream.step(self.decoder, token) or ""
                        call.response.dropped |= watch(piece if place else call.opening + piece)
                call.shown = len(call.response.ids)

    def _reply(self, call: _Call) -> Reply:
        response, ids = call.response, call.response.ids
        cost = (fmean(response.logprobs), len(ids), len(response.prompt))
        if response.options:
            chosen = response.options.index(response.open_options()[0])
            return Reply(call.request.options[chosen], "cut", *cost)
        stopped = ids[-1] in self.model.stop_ids
        whole = self.decoder.decode(call.seam + ids[: len(ids) - stopped], False)
        text = call.opening + whole[len(self.decoder.decode(call.seam, False)) :]
        if stopped:
            return Reply(text, "stop", *cost)
        cut = response.dropped or ids[-1] in response.stops
        return Reply(text.removesuffix("\ufffd"), "cut" if cut else "length", *cost)  # half a character
