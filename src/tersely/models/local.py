"""A Transformers causal LM on this machine, with its tokenizer and card."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from tersely.core.decoding import MAX_TOKENS, NO_LIMIT, Decoding
from tersely.core.errors import InputError, Overflow, quote
from tersely.core.records import THOUGHT, Rollout
from tersely.core.text import runs_away
from tersely.core.trajectory import Chat, Turn
from tersely.models.adapters import merge_adapters, with_saved_adapter
from tersely.models.attention import adopt, cache_shape, disown
from tersely.models.base import Card, Request
from tersely.models.chat import ChatTemplate
from tersely.models.latent import Thoughts
from tersely.models.sampler import Response, sample
from tersely.models.sources import CARD_FILE, adapter_base, settings_folder
from tersely.models.vllm import VllmSampler
from tersely.models.world import World

CPU_BATCH_BYTES = 2**31
CPU_BATCH, GPU_BATCH = 128, 1024  # rows at most

transformers.utils.logging.disable_progress_bar()


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def prefers_bf16(device: torch.device) -> bool:
    """On most CPUs a bf16 product is hundreds of times slower than fp32, whatever the checkpoint says."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def load_pretrained(
    kind: Any, source: str | Path, trust_remote_code: bool, trainable: bool = False
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Weights to be trained stay in fp32, where small updates are not rounded away."""
    dtype = torch.bfloat16 if prefers_bf16(best_device()) and not trainable else torch.float32
    base, trust = adapter_base(source), {"trust_remote_code": trust_remote_code}
    own_words = not base or (settings_folder(source) / "tokenizer_config.json").is_file()
    try:
        network, report = kind.from_pretrained(base or source, dtype=dtype, output_loading_info=True, **trust)
        tokenizer = AutoTokenizer.from_pretrained(source if own_words else base, **trust)
        network = with_saved_adapter(network, str(source)) if base else network
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{source} needs its own code; if you trust it, pass --trust-remote-code"
            ) from None
        found = Path(source).is_dir()
        remedy = "restore its files" if found else "give a run folder, a model folder or a Hub name"
        raise InputError(
            f"cannot load the model {source} ({str(error).strip().splitlines()[0]}); {remedy}"
        ) from None
    if missing := sorted(report["missing_keys"]):  # Transformers would fill them in at random
        raise InputError(
            f"{base or source} lacks {len(missing):,} of the weights that {type(network).__name__} needs, "
            f"such as {missing[0]}; give a model of that kind, or restore its files"
        )
    return network, tokenizer


class LocalModel:
    def __init__(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, card: Card) -> None:
        # Dropout stays off in training too, so the policy that is updated is the one that sampled.
        self.network = network.to(best_device()).eval()
        adopt(self.network)
        self.tokenizer, self.card = tokenizer, card
        self.template = ChatTemplate(tokenizer, card)
        self.policy = self.network  # what training updates; under FSDP, a sharded copy
        self.world = World()
        self.server: VllmSampler | None = None
        backend = tokenizer.backend_tokenizer
        self.encode = lru_cache(2**16)(lambda text: backend.encode(text, add_special_tokens=False).ids)
        self._newlines = cache(lambda token: tokenizer.decode([token]).count("\n"))
        self.think(card.thoughts)

    def think(self, thoughts: int) -> None:
        """From now on, begin each response with that many continuous thoughts."""
        if thoughts:
            disown(self.network)
            self.add_words([THOUGHT])
            self.network.thoughts = Thoughts(self.encode(THOUGHT)[0], thoughts)

    def add_words(self, words: Sequence[str]) -> None:
        """Make each a single token."""
        if not self.tokenizer.add_tokens([word for word in words if word not in self.tokenizer.get_vocab()]):
            return
        self.encode.cache_clear()
        if len(self.tokenizer) > self.network.get_input_embeddings().num_embeddings:
            with torch.random.fork_rng():
                torch.manual_seed(0)
                self.network.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)

    @classmethod
    def load(
        cls, source: str | Path, *, trainable: bool = False, trust_remote_code: bool = False, **settings: Any
    ) -> Self:
        """`settings` replace those of its card."""
        card = Card.of(source).changed(**settings)
        network, tokenizer = load_pretrained(AutoModelForCausalLM, source, trust_remote_code, trainable)
        return cls(network, tokenizer, card)

    def save(self, folder: Path) -> None:
        """Adapters are merged into the weights for good, so that plain Transformers loads the folder."""
        merge_adapters(self.network)
        self.network.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        (folder / CARD_FILE).write_text(self.card.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.network.device.type, torch.bfloat16, prefers_bf16(self.network.device))

    @cached_property
    def stop_ids(self) -> set[int]:
        listed = self.network.generation_config.eos_token_id
        return {self.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])} - {None}

    @cached_property
    def end_id(self) -> int:
        """The token that ends a reply, which in a chat template need not be the tokenizer's own."""
        if self.tokenizer.chat_template:
            chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "\0"}]
            after = self.tokenizer.apply_chat_template(chat, tokenize=False).rpartition("\0")[2]
            for token in filter(self.stop_ids.__contains__, self.encode(after)):
                return token
        return self.tokenizer.eos_token_id

    @cached_property
    def _line_ends(self) -> set[int]:
        return set(filter(self._newlines, range(len(self.tokenizer))))

    @cached_property
    def context(self) -> int:
        return getattr(self.network.config.get_text_config(), "max_position_embeddings", None) or MAX_TOKENS

    def encode_prompts(self, prompts: Sequence[str | Chat]) -> list[list[int]]:
        """The one place where prompts become ids, for supervised training and sampling alike."""
        chats = {each: (Turn.of("user", each),) if isinstance(each, str) else each for each in prompts}
        encoded = self.template.encode(list(chats.values()))
        unknown = self.tokenizer.unk_token_id
        for chat, own in zip(chats.values(), encoded, strict=True):
            if self.card.scratch and unknown in own and unknown in self.encode(chat[-1].text):
                raise InputError(
                    f"this model cannot read {quote(chat[-1].text)}: it was made for {self.card.task}"
                )
            if len(own) >= self.context:
                raise Overflow(f"{quote(chat[-1].text)} overflows the model's {self.context}-token context")
        ids = dict(zip(chats, encoded, strict=True))
        return [ids[prompt] for prompt in prompts]

    def generate(
        self, requests: Sequence[Request], decoding: Decoding, advance: Callable[[int], None] | None = None
    ) -> list[Rollout]:
        """Several processes each sample a share of the requests, and all get every rollout."""
        rollouts = self.world.map(lambda own: self._generate(own, decoding, advance), requests)
        if advance and self.world.size > 1:
            advance(len(requests) - len(self.world.share(requests)))
        return rollouts

    def _generate(
        self, requests: Sequence[Request], decoding: Decoding, advance: Callable[[int], None] | None
    ) -> list[Rollout]:
        if not requests:
            return []
        prompts = self.encode_prompts([request.chat for request in requests])
        responses = [self.blank(*each, decoding.max_tokens) for each in zip(requests, prompts, strict=True)]
        sampling = decoding.sampling()
        if self.server:
            self.server.sample(responses, sampling, self.stop_ids, advance)
        else:
            # Alike prompts go together, so that they are read once and their rows are about as long.
            waiting = sorted(responses, key=lambda response: (len(response.prompt), response.prompt))
            with self.autocast():
                sample(self.network, waiting, sampling, self.stop_ids, advance, *self.room())
        return list(map(self.rollout, responses))

    def blank(self, request: Request, prompt: list[int], most: int | None = None) -> Response:
        """The response to be written after the prompt's ids."""
        lead = request.lead.removeprefix(self.template.opening(prompt))
        if len(prompt := prompt + self.encode(lead)) >= self.context:
            raise Overflow(f"the response overflows the model's {self.context}-token context")
        asked = min(most or NO_LIMIT, request.max_tokens or NO_LIMIT)
        limit, loops = min(asked, self.context - len(prompt)), self._loops if asked == NO_LIMIT else None
        plain = request.lead or request.one_line or request.watch or request.options
        drafter = self._in_tokens(request.drafter) if request.drafter and not plain else None
        stops, options = self._line_ends if request.one_line else (), list(map(self.encode, request.options))
        return Response(tuple(prompt), request.seed, limit, drafter, stops, options, loops)

    def _loops(self, ids: list[int]) -> bool:
        return runs_away(self.tokenizer.backend_tokenizer.decode(ids, False))

    def _in_tokens(self, drafter: Callable[[str], str]) -> Callable[[list[int]], Sequence[int]]:
        decode, line = self.tokenizer.backend_tokenizer.decode, 0

        def draft(ids: list[int]) -> Sequence[int]:
            nonlocal line
            text = decode(ids[line:], False)
            if "\n" in text:
                line = next(at for at in range(len(ids), line, -1) if self._newlines(ids[at - 1]))
            return self.encode(drafter(text))

        return draft

    def rollout(self, response: Response) -> Rollout:
        ids, stopped = response.ids, response.ids[-1] in self.stop_ids
        text = self.tokenizer.backend_tokenizer.decode(
            ids[:-1] if stopped else ids, skip_special_tokens=False
        )
        text = self.template.opening(response.prompt) + text
        return Rollout(list(response.prompt), ids, response.logprobs, text, "stop" if stopped else "length")

    def room(self) -> tuple[int, int]:
        """The rows, and the cached tokens, that a batch has memory for."""
        network, device = self.network, self.network.device
        budget, most = CPU_BATCH_BYTES, CPU_BATCH
        if device.type == "cuda":
            budget, most = torch.cuda.mem_get_info(device)[0] // 2, GPU_BATCH
        row_bytes = 64 * network.config.get_text_config().vocab_size
        token_bytes = 1.25 * 2 * math.prod(cache_shape(network)) * network.dtype.itemsize
        rows = max(1, min(most, budget // 4 // row_bytes))
        return rows, int((budget - rows * row_bytes) / token_bytes)

    def token_lines(self, rollout: Rollout) -> list[int]:
        """The line of the response on which each sampled token begins."""
        first = self.template.opening(rollout.prompt_ids).count("\n")
        return list(itertools.accumulate(map(self._newlines, rollout.ids[:-1]), initial=first))
