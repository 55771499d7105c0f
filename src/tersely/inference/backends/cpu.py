"""Decoding on a CPU. Each row has a cache of its own, so rows come and go at no cost."""

import itertools
from collections import deque
from collections.abc import Sequence
from os.path import commonprefix
from weakref import WeakValueDictionary

import numpy as np
from transformers import PreTrainedModel

from tersely.models.cpu import rows
from tersely.models.cpu.kernel import Array, empty, padded
from tersely.models.cpu.layers import PassContext
from tersely.models.cpu.model import CpuModel
from tersely.models.cpu.vectors import LANES

Prompt = tuple[int, ...]

PREFILL_TOKENS = 1024  # a pass
HEADROOM = 96  # positions
REMEMBERED_BYTES, REMEMBERED_PROMPTS = 2**30, 2048
WORTH_SHARING = 4 * LANES  # positions


class KvCache:
    """Keys and values as `attention` lays them out. A row's first `split` positions are its prompt's."""

    ids: Prompt  # of a prompt that is remembered

    def __init__(self, model: CpuModel, room: int, prompt: "KvCache | None" = None, split: int = 0) -> None:
        self.wide, self.prompt, self.split = padded(model.channels), prompt, split
        heads = 2 * model.layers * model.heads
        self.store: Array = prompt.store[:, split * self.wide :] if prompt else empty(heads, 0)
        self.grow(room)

    def grow(self, room: int) -> None:
        self.room, old = padded(room), self.store
        self.store = empty(len(old), self.room * self.wide)
        self.store[:, : old.shape[1]], self.store[:, old.shape[1] :] = old, 0
        own = (self.store.ctypes.data, self.room)
        shared = self.prompt.fields[-2:] if self.prompt else own
        self.fields: tuple[int, ...] = (0, 0, self.split, *shared, *own)  # a span's, from PREFIX on


class PrefixCache:
    """The caches of the latest prompts, found by their beginnings in whole vectors of positions."""

    def __init__(self) -> None:
        self.latest: deque[KvCache] = deque()
        self.by_start: WeakValueDictionary[int, KvCache] = WeakValueDictionary()
        self.size = 0

    def restore(self, prompt: Prompt, cache: KvCache) -> int:
        """Copy in what is known of the prompt, short of its last token. Returns its length."""
        for blocks, key in reversed(list(enumerate(_starts(prompt[:-1]), 1))):
            length = blocks * LANES
            if (known := self.by_start.get(key)) and known.ids[:length] == prompt[:length]:
                cache.store[:, : length * cache.wide] = known.store[:, : length * cache.wide]
                return length
        return 0

    def keep(self, prompt: Prompt, cache: KvCache) -> None:
        cache.ids = prompt
        self.by_start.update(dict.fromkeys(_starts(prompt), cache))
        self.latest.append(cache)
        self.size += cache.store.nbytes
        while self.size > REMEMBERED_BYTES or len(self.latest) > REMEMBERED_PROMPTS:
            self.size -= self.latest.popleft().store.nbytes


def _starts(prompt: Prompt) -> list[int]:
    """A hash of each of its beginnings."""
    blocks = (prompt[end - LANES : end] for end in range(LANES, len(prompt) + 1, LANES))
    return list(itertools.accumulate(blocks, lambda before, block: hash((before, block)), initial=0))[1:]


class CpuRunner:
    padded, refills = False, True
    drafts_up_to = 4  # with more, a step is bound by its arithmetic, and a draft has nothing to save

    def __init__(self, network: PreTrainedModel) -> None:
        self.model, self.prefixes = CpuModel(network), PrefixCache()
        self.caches: list[KvCache] = []

    def prefill(self, prompts: Sequence[Prompt], copies: list[int]) -> Array:
        if len(prompts) > 1 and len(common := commonprefix(prompts)) >= WORTH_SHARING:  # noqa: RUF071
            self._read([tuple(common)])
        caches, hidden = self._read(prompts)
        self.caches += [
            KvCache(self.model, HEADROOM, caches[i], len(prompts[i]) // LANES * LANES) for i in copies
        ]
        return self.model.logits(hidden)[copies]

    def _read(self, prompts: Sequence[Prompt]) -> tuple[list[KvCache], Array]:
        """Each prompt's cache, and its last token's hidden state."""
        pairs = [(prompt, KvCache(self.model, len(prompt))) for prompt in prompts]
        done = [self.prefixes.restore(*pair) for pair in pairs]
        last: dict[int, Array] = {}
        width = max(1, PREFILL_TOKENS // len(prompts))
        while pieces := {r: piece for r, p in enumerate(prompts) if (piece := p[done[r] : done[r] + width])}:
            caches, starts = [pairs[row][1] for row in pieces], [done[row] for row in pieces]
            hidden = self._forward(caches, list(pieces.values()), starts)
            for row, end in zip(pieces, itertools.accumulate(map(len, pieces.values())), strict=True):
                last[row], done[row] = hidden[end - 1].copy(), done[row] + width
        for pair in pairs:
            self.prefixes.keep(*pair)
        return [cache for _, cache in pairs], np.stack(list(last.values()))

    def keep(self, rows: list[int]) -> None:
        self.caches = [self.caches[row] for row in rows]

    def decode(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Array:
        for row, cache in enumerate(self.caches):
            if (length := starts[row] + len(tokens[row]) - cache.split) > cache.room:
                cache.grow(length + max(length // 4, HEADROOM))
        return self.model.logits(self._forward(self.caches, tokens, starts))

    def sample(self, logits: Array, temperature: float, draws: list[float]) -> tuple[list[int], list[float]]:
        tokens, logprobs = np.empty(len(logits), np.int64), np.empty(len(logits))
        rows.choose(16 * logits.size, logits, float(temperature), np.array(draws), tokens, logprobs)
        return tokens.tolist(), logprobs.tolist()

    def _forward(
        self, caches: list[KvCache], tokens: Sequence[Sequence[int]], starts: Sequence[int]
    ) -> Array:
        spans: list[int] = []
        ids: list[int] = []
        positions: list[int] = []
        for cache, own, start in zip(caches, tokens, starts, strict=True):
            spans += len(ids), len(own), start, *cache.fields
            ids += own
            positions += range(start, start + len(own))
        model, context = self.model, PassContext(np.array(spans).reshape(len(caches), -1), self.model.rope)
        hidden = model.body.forward(model.embed(np.array(ids), np.array(positions)), context)
        return model.last_norm.forward(hidden, context)
