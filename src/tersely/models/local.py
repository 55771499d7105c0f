"""A Transformers causal LM on this machine, with its tokenizer and card."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Self

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from tersely.errors import InputError, quote
from tersely.models.adapters import merge_adapters
from tersely.models.attention import adopt, cache_shape
from tersely.models.base import CARD_FILE, Card, Request
from tersely.models.sampler import Response, sample
from tersely.models.vllm import VllmSampler
from tersely.models.world import World
from tersely.records import Decoding, Rollout
from tersely.tasks.answers import with_think_tags

CPU_BATCH_BYTES = 2**31
CPU_BATCH, GPU_BATCH = 128, 1024  # rows at most

transformers.utils.logging.disable_progress_bar()


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def prefers_bf16(device: torch.device) -> bool:
    """On most CPUs a bf16 product is hundreds of times slower than fp32, whatever the checkpoint says."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


class LocalModel:
    def __init__(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, card: Card) -> None:
        # Dropout stays off in training too, so the policy that is updated is the one that sampled.
        self.network = network.to(best_device()).eval()
        adopt(self.network)
        self.tokenizer, self.card = tokenizer, card
        self.policy = self.network  # what training updates; under FSDP, a sharded copy
        self.world = World()
        self.server: VllmSampler | None = None
        backend = tokenizer.backend_tokenizer
        self._encode = lru_cache(2**16)(lambda text: backend.encode(text, add_special_tokens=False).ids)
        self._newlines = cache(lambda token: tokenizer.decode([token]).count("\n"))

    @classmethod
    def load(cls, source: str | Path, *, trainable: bool = False, trust_remote_code: bool = False) -> Self:
        """Weights to be trained stay in fp32, where small updates are not rounded away."""
        dtype = torch.bfloat16 if prefers_bf16(best_device()) and not trainable else torch.float32
        try:
            network = AutoModelForCausalLM.from_pretrained(
                source, dtype=dtype, trust_remote_code=trust_remote_code
            )
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=trust_remote_code)
        except (OSError, ValueError, SafetensorError) as error:
            if "trust_remote_code" in str(error):
                raise InputError(
                    f"{source} needs its own code; if you trust it, pass --trust-remote-code"
                ) from None
            raise InputError(
                f"cannot load the model {source}; give a run folder, a model folder or a Hub name "
                f"({str(error).strip().splitlines()[0]})"
            ) from None
        return cls(network, tokenizer, Card.of(str(source)))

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
            for token in filter(self.stop_ids.__contains__, self._encode(after)):
                return token
        return self.tokenizer.eos_token_id

    @cached_property
    def opens_thinking(self) -> bool:
        if not self.tokenizer.chat_template:
            return False
        return (
            with_think_tags(self.tokenizer.decode(self.encode_prompts(["?"])[0])).rstrip().endswith("<think>")
        )

    @cached_property
    def _line_ends(self) -> set[int]:
        return set(filter(self._newlines, range(len(self.tokenizer))))

    @cached_property
    def context(self) -> int:
        return getattr(self.network.config.get_text_config(), "max_position_embeddings", None) or 2**31

    def encode_prompts(self, prompts: Sequence[str]) -> list[list[int]]:
        """The one place where prompts become ids, for supervised training and sampling alike."""
        distinct = list(dict.fromkeys(prompts))
        if self.tokenizer.chat_template:
            chats = [[{"role": "user", "content": prompt.strip()}] for prompt in distinct]
            encoded = self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
        else:
            encoded = [e.ids for e in self.tokenizer.backend_tokenizer.encode_batch_fast(distinct)]
        ids = dict(zip(distinct, encoded, strict=True))
        for prompt in distinct:
            if self.tokenizer.unk_token_id in ids[prompt] and self.card.scratch:
                raise InputError(f"this model cannot read {quote(prompt)}: it was made for {self.card.task}")
            if len(ids[prompt]) >= self.context:
                raise InputError(f"{quote(prompt)} overflows the model's {self.context}-token context")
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
        responses = []
        for request, prompt in zip(requests, self.encode_prompts([r.prompt for r in requests]), strict=True):
            prompt = (prompt + self._encode(request.lead))[: self.context - 1]
            limit = min(
                decoding.max_tokens, request.max_tokens or decoding.max_tokens, self.context - len(prompt)
            )
            drafter = request.drafter and self._in_tokens(request.drafter)
            stops = self._line_ends if request.one_line else ()
            responses.append(Response(tuple(prompt), request.seed, limit, drafter, stops))
        if self.server:
            self.server.sample(responses, decoding.temperature, self.stop_ids, advance)
        else:
            # Alike prompts go together, so that they are read once and their rows are about as long.
            waiting = sorted(responses, key=lambda response: (len(response.prompt), response.prompt))
            batch = self._batch_size(max(len(response.prompt) + response.limit for response in responses))
            with self.autocast():
                sample(self.network, waiting, decoding.temperature, self.stop_ids, advance, batch)
        return list(map(self._rollout, responses))

    def _in_tokens(self, drafter: Callable[[str], str]) -> Callable[[list[int]], Sequence[int]]:
        decode, line = self.tokenizer.backend_tokenizer.decode, 0

        def draft(ids: list[int]) -> Sequence[int]:
            nonlocal line
            text = decode(ids[line:], False)
            if "\n" in text:
                line = next(at for at in range(len(ids), line, -1) if self._newlines(ids[at - 1]))
            return self._encode(drafter(text))

        return draft

    def _rollout(self, response: Response) -> Rollout:
        ids, stopped = response.ids, response.ids[-1] in self.stop_ids
        text = self.tokenizer.backend_tokenizer.decode(
            ids[:-1] if stopped else ids, skip_special_tokens=False
        )
        return Rollout(list(response.prompt), ids, response.logprobs, text, "stop" if stopped else "length")

    def _batch_size(self, length: int) -> int:
        """As many sequences as fit with their caches full."""
        network, device = self.network, self.network.device
        cache_bytes = 2 * length * math.prod(cache_shape(network)) * network.dtype.itemsize
        row_bytes = 1.25 * cache_bytes + 64 * network.config.get_text_config().vocab_size
        budget, most = CPU_BATCH_BYTES, CPU_BATCH
        if device.type == "cuda":
            budget, most = torch.cuda.mem_get_info(device)[0] // 2, GPU_BATCH
        return max(1, min(most, int(budget / row_bytes)))

    def token_lines(self, ids: Sequence[int]) -> list[int]:
        """The line of the response on which each sampled token begins."""
        return list(itertools.accumulate(map(self._newlines, ids[:-1]), initial=0))
