"""Continuous thoughts (Coconut): after the prompt, the last hidden state goes back in as the next input.

Each thought stands in a response as one marker token, so it is limited, shown and paid for like any other.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from tersely.core.decoding import Sampling
from tersely.core.trajectory import Tokens
from tersely.models.kv_batch import KvBatch
from tersely.models.logits import token_logprobs


class Thoughts(NamedTuple):
    marker: int  # the token's id
    number: int


def thoughts_of(network: PreTrainedModel) -> Thoughts | None:
    return getattr(network, "thoughts", None)


def think(batch: KvBatch, hidden: Tensor) -> Any:
    """One thought for every row, from the [row, token, channel] states of the step before."""
    thought = hidden[:, -1:]
    real = batch.mask.new_ones(thought.shape[:2])
    return batch.forward(real, inputs_embeds=thought, output_hidden_states=True)


def latent_logprobs(network: PreTrainedModel, sequences: Sequence[Tokens], sampling: Sampling) -> Tensor:
    """The completions' log-probs, flat. Each begins with as many markers, which gradients flow through."""
    thoughts, batch, device = thoughts_of(network), KvBatch(network), network.device
    assert thoughts
    count = len(list(itertools.takewhile(thoughts.marker.__eq__, sequences[0].ids)))
    output = batch.prefill([s.prompt_ids for s in sequences], output_hidden_states=True)
    for _ in range(count):
        output = think(batch, output.hidden_states[-1])
    words = pad_sequence([torch.tensor(s.ids[count:], device=device) for s in sequences], batch_first=True)
    lengths = torch.tensor([[len(s.ids)] for s in sequences], device=device)
    real = torch.arange(count + words.shape[1], device=device) < lengths
    logits = output.logits
    if width := words.shape[1] - 1:
        later = batch.forward(real[:, count:-1], width, input_ids=words[:, :-1])
        logits = torch.cat([logits, later.logits], 1)
    logprobs = token_logprobs(logits.flatten(0, 1), words.flatten(), sampling).view_as(words)
    return torch.nn.functional.pad(logprobs, (count, 0))[real]
