"""A Transformers causal LM on this machine, with its renderer and its metadata."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

from tersely.core.decoding import MAX_TOKENS
from tersely.core.errors import InputError, Overflow, quote
from tersely.core.records import THOUGHT
from tersely.core.trajectory import Chat, Turn
from tersely.models.cpu.model import is_int8
from tersely.models.latent import Thoughts
from tersely.models.loading import Placement, load_pretrained
from tersely.models.lora import adapter_of, merge_adapter, save_adapter
from tersely.models.metadata import ModelMetadata
from tersely.models.renderer import Renderer
from tersely.models.sources import ADAPTER_FOLDER, METADATA_FILE


class LocalModel:
    """Its network starts on the CPU, so that it can be sharded or sent to vLLM without filling a GPU."""

    def __init__(
        self,
        network: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        metadata: ModelMetadata,
        placement: Placement,
    ) -> None:
        # Dropout stays off in training too, so the policy that is updated is the one that sampled.
        self.network, self.metadata, self.placement = network.eval(), metadata, placement
        listed = network.generation_config.eos_token_id
        self.renderer = Renderer(tokenizer, metadata, listed if isinstance(listed, list) else [listed])
        self.context = getattr(network.config.get_text_config(), "max_position_embeddings", 0) or MAX_TOKENS
        self.think(metadata.thoughts)

    @classmethod
    def load(
        cls,
        source: str | Path,
        placement: Placement | None = None,
        *,
        lora: int | None = None,
        trust_remote_code: bool = False,
        **settings: Any,
    ) -> Self:
        """`lora` is the rank to be trained at, or 0 for every weight. `settings` replace its own."""
        metadata = ModelMetadata.of(source).changed(**settings)
        placement = placement or Placement.choose(source=source)
        dtype = torch.float32 if lora == 0 else torch.int8 if placement.int8 else placement.dtype
        parts = load_pretrained(AutoModelForCausalLM, source, dtype, trust_remote_code, bool(lora))
        return cls(*parts, metadata, placement)

    def save(self, folder: Path) -> None:
        """An adapter is saved by itself, and then merged in, so that plain Transformers loads the folder.

        On an 8-bit base, which is never whole in fp32, the adapter is all that is saved.
        """
        if adapter_of(self.network) and is_int8(self.network):
            save_adapter(self.network, folder)
        else:
            if adapter_of(self.network):
                save_adapter(self.network, folder / ADAPTER_FOLDER)
                merge_adapter(self.network)
            self.network.save_pretrained(folder)
        self.renderer.tokenizer.save_pretrained(folder)
        (folder / METADATA_FILE).write_text(self.metadata.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def update_metadata(self, **changes: Any) -> None:
        self.metadata = self.metadata.model_copy(update=changes)

    def think(self, thoughts: int) -> None:
        """From now on, begin each response with that many continuous thoughts."""
        if thoughts and self.placement.int8:
            raise InputError("continuous thoughts cannot run in int8; set the dtype to float32")
        if thoughts:
            self.add_words([THOUGHT])
            self.network.thoughts = Thoughts(self.renderer.encode(THOUGHT)[0], thoughts)

    def add_words(self, words: Sequence[str]) -> None:
        """Make each a single token."""
        tokenizer = self.renderer.tokenizer
        if not tokenizer.add_tokens([word for word in words if word not in tokenizer.get_vocab()]):
            return
        self.renderer.encode.cache_clear()
        if len(tokenizer) > self.network.get_input_embeddings().num_embeddings:
            with torch.random.fork_rng():
                torch.manual_seed(0)
                self.network.resize_token_embeddings(len(tokenizer), mean_resizing=False)

    def encode_prompt(self, chat: Chat) -> list[int]:
        """The one place where prompts become ids, for supervised training and sampling alike."""
        if self.metadata.rerenders:
            chat = tuple(Turn(turn.role, turn.parts) for turn in chat)
        ids, asked = self.renderer.encode_chat(chat), chat[-1]
        if self.metadata.scratch and self.renderer.unknown_id in self.renderer.encode(asked.text):
            raise InputError(f"this model cannot read {quote(asked.text)}: it is for {self.metadata.task}")
        if len(ids) >= self.context:
            raise Overflow(f"{quote(asked.text)} overflows the model's {self.context}-token context")
        return ids
