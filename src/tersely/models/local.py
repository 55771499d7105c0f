"""A Transformers causal LM on this machine, with its tokenizer and card."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from tersely.errors import InputError, quote
from tersely.models.base import CARD_FILE, Card, Request
from tersely.models.sampler import sample
from tersely.records import Decoding, Rollout

CPU_BATCH_BYTES = 2**30
MAX_BATCH = 1024

transformers.utils.logging.disable_progress_bar()


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def prefers_bf16(device: torch.device) -> bool:
    """On most CPUs a bf16 product is hundreds of times slower than fp32, whatever the checkpoint says."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


class LocalModel:
    def __init__(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, card: Card) -> None:
        # Dropout stays off in training too, so that the policy that is updated is the one that sampled.
        self.network = network.to(best_device()).eval()
        self.tokenizer, self.card = tokenizer, card
        self._newlines = cache(lambda token: tokenizer.decode([token]).count("\n"))

    @classmethod
    def load(cls, source: str | Path, *, trainable: bool = False) -> Self:
        """Weights that will be trained stay in fp32, where small updates are not rounded away."""
        dtype = torch.bfloat16 if prefers_bf16(best_device()) and not trainable else torch.float32
        try:
            network = AutoModelForCausalLM.from_pretrained(source, dtype=dtype, trust_remote_code=False)
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(
                f"cannot load the model {source}; give a run folder, a model folder or a causal LM's Hub name "
                f"({str(error).strip().splitlines()[0]})"
            ) from None
        return cls(network, tokenizer, Card.of(str(source)))

    def save(self, folder: Path) -> None:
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
        prompts = self.encode_prompts([request.prompt for request in requests])
        longest = max(map(len, prompts))
        max_tokens = min(decoding.max_tokens, self.context - longest)
        size = self._batch_size(longest + max_tokens)
        sampled = []
        for start in range(0, len(requests), size):
            with self.autocast():
                sampled += sample(
                    self.network,
                    [tuple(prompt) for prompt in prompts[start : start + size]],
                    [request.seed for request in requests[start : start + size]],
                    temperature=decoding.temperature,
                    max_tokens=max_tokens,
                    stop_ids=self.stop_ids,
                    advance=advance,
                )
        return [self._rollout(prompt, *response) for prompt, response in zip(prompts, sampled, strict=True)]

    def _rollout(self, prompt: list[int], ids: list[int], logprobs: list[float]) -> Rollout:
        stopped = ids[-1] in self.stop_ids
        text = self.tokenizer.backend_tokenizer.decode(
            ids[:-1] if stopped else ids, skip_special_tokens=False
        )
        return Rollout(prompt, ids, logprobs, text, "stop" if stopped else "length")

    def _batch_size(self, length: int) -> int:
        """As many sequences as fit with their caches full."""
        config, device = self.network.config.get_text_config(), self.network.device
        heads = config.num_attention_heads
        channels = getattr(config, "head_dim", None) or config.hidden_size // heads
        cached = (
            2 * config.num_hidden_layers * (getattr(config, "num_key_value_heads", None) or heads) * channels
        )
        row_bytes = 1.5 * length * cached * self.network.dtype.itemsize + 16 * config.vocab_size
        budget = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else CPU_BATCH_BYTES
        return max(1, min(MAX_BATCH, int(budget / row_bytes)))

    def token_lines(self, ids: Sequence[int]) -> list[int]:
        """The line of the response on which each sampled token begins."""
        return list(itertools.accumulate(map(self._newlines, ids[:-1]), initial=0))
