"""A small Transformers model and tokenizer, made for one task and trained from nothing."""

import math
import string
from collections.abc import Sequence
from typing import Any, Self

import torch
from pydantic import Field, model_validator
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM, PreTrainedTokenizerFast

from tersely.core.config import Config
from tersely.core.decoding import MAX_TOKENS

END, UNKNOWN = "<end>", "<unk>"
EMBEDDING_SCALE = 0.15
PERIODS = (2, 3, 4, 5, 7, 11, 17, 29, 53, 101, 211, 431)
LOG_FREQUENCIES = (0.5, 1, 2, 4, 8, 16)


class Shape(Config):
    """The size of a scratch model."""

    width: int = Field(64, ge=8, le=4096)
    layers: int = Field(4, ge=1, le=64)
    heads: int = Field(4, ge=1)

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.width % (4 * self.heads):
            raise ValueError("width must be a multiple of 4 x heads")
        return self


def scratch_tokenizer(task_words: Sequence[str]) -> PreTrainedTokenizerFast:
    """One token for each of the task's words; any other word or number is spelled out."""
    words = list(dict.fromkeys([END, UNKNOWN, *task_words, *string.digits]))
    pieces = ["##" + word for word in words if len(word) == 1 and (word.isalnum() or word == "/")]
    vocabulary = {token: index for index, token in enumerate(words + pieces)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=UNKNOWN))
    splits = [pre_tokenizers.Split(" ", "removed"), pre_tokenizers.Split("\n", "isolated")]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
    tight_lines = decoders.Replace(" \n", "\n"), decoders.Replace("\n ", "\n")
    tokenizer.decoder = decoders.Sequence([decoders.WordPiece(cleanup=False), decoders.Fuse(), *tight_lines])
    special = {"eos_token": END, "pad_token": END, "unk_token": UNKNOWN}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def scratch_network(
    shape: Shape, tokenizer: PreTrainedTokenizerFast, seed: int, spelt: Sequence[str] = ()
) -> Any:
    """GPT-NeoX, whose fused projections and LayerNorm make it the quickest to train on a CPU."""
    config = GPTNeoXConfig(
        vocab_size=len(tokenizer),
        hidden_size=shape.width,
        intermediate_size=4 * shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        max_position_embeddings=MAX_TOKENS,
        rope_parameters={"rope_type": "default", "rope_theta": 10_000.0, "partial_rotary_factor": 0.5},
        use_parallel_residual=False,
        tie_word_embeddings=True,
        initializer_range=0.6 / math.sqrt(shape.width),
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        network = GPTNeoXForCausalLM(config)
        embeddings = network.get_input_embeddings().weight.normal_(0, EMBEDDING_SCALE)
        numbers = dict(sorted((i, int(word)) for word, i in tokenizer.get_vocab().items() if word.isdigit()))
        features = _number_features(torch.tensor(list(numbers.values())), shape.width)
        embeddings[list(numbers)] = EMBEDDING_SCALE * features + 0.2 * embeddings[list(numbers)]
        if words := tokenizer.convert_tokens_to_ids(list(spelt)):
            features = _letter_features(spelt, shape.width)
            embeddings[words] = EMBEDDING_SCALE * features + 0.2 * embeddings[words]
    return network


def _letter_features(words: Sequence[str], width: int) -> torch.Tensor:
    """The sum of a direction for each letter in its place, so that words one letter apart begin close."""
    places = {pair: i for i, pair in enumerate(sorted({p for word in words for p in enumerate(word)}))}
    directions = torch.nn.init.orthogonal_(torch.empty(len(places), width))
    features = torch.stack([directions[[places[pair] for pair in enumerate(word)]].sum(0) for word in words])
    return features / features.std()


def _number_features(numbers: torch.Tensor, width: int) -> torch.Tensor:
    """Waves in n and in log n, on which sums and products are rotations: arithmetic is learned sooner."""
    periodic = 2 * math.pi * numbers[:, None] / torch.tensor(PERIODS)
    angles = torch.cat([periodic, (numbers[:, None] + 0.5).log() * torch.tensor(LOG_FREQUENCIES)], dim=1)
    waves = torch.cat([angles.sin(), angles.cos()], dim=1)
    features = waves @ torch.nn.init.orthogonal_(torch.empty(waves.shape[1], width))
    return features / features.std()
