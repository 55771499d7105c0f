"""Log-probs of given responses, in passes small enough to keep memory bounded."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedModel

PASS_FLOATS = 2**28  # activations and logits held at once on a CPU; a GPU gets a share of its memory
PASS_OVERHEAD = 5e7  # a pass's fixed cost, as tokens times parameters

_PLACES: ContextVar[Tensor | None] = ContextVar("places", default=None)
_HOOK_LOCK = threading.Lock()


class Continuation(Protocol):
    @property
    def prompt_ids(self) -> list[int]: ...

    @property
    def ids(self) -> list[int]: ...


def passes(network: PreTrainedModel, sequences: Sequence[Continuation]) -> list[list[int]]:
    """Group the sequences' indices by length, starting a new pass when that costs less than padding."""
    config = network.config.get_text_config()
    floats = PASS_FLOATS
    if network.device.type == "cuda":
        floats = torch.cuda.get_device_properties(network.device).total_memory // 16
    token_limit = floats // (3 * config.vocab_size + 24 * config.hidden_size * config.num_hidden_layers)
    overhead = max(16, PASS_OVERHEAD / (12 * config.hidden_size**2 * config.num_hidden_layers))

    lengths = [len(sequence.prompt_ids) + len(sequence.ids) for sequence in sequences]
    groups: list[list[int]] = []
    width = padding = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        padding += width - lengths[index]
        if not groups or padding > overhead or (len(groups[-1]) + 1) * width > token_limit:
            groups.append([])
            width, padding = lengths[index], 0
        groups[-1].append(index)
    return groups


def token_logprobs(
    network: PreTrainedModel, sequences: Sequence[Continuation], temperature: float = 1.0
) -> Tensor:
    """The log-prob of every response token, sequence after sequence, as one flat tensor."""
    width = max(len(sequence.prompt_ids) + len(sequence.ids) for sequence in sequences)
    tokens = np.zeros((len(sequences), width), dtype=np.int64)
    # Responses are marked by position, not by id, so a stop token that doubles as padding is still scored.
    scored = np.zeros(tokens.shape, dtype=bool)
    for row, sequence in enumerate(sequences):
        start, end = len(sequence.prompt_ids), len(sequence.prompt_ids) + len(sequence.ids)
        tokens[row, :end] = sequence.prompt_ids + sequence.ids
        scored[row, start:end] = True
    inputs, targets, places = (
        torch.from_numpy(array).to(network.device)
        for array in (tokens[:, :-1], tokens[scored], np.flatnonzero(scored[:, 1:]))
    )
    with _scoring_only(network.get_output_embeddings(), places):
        # Padding is on the right, where causal attention never looks, so no mask is needed.
        logits = network(input_ids=inputs, use_cache=False).logits[0].float()
    scaled = logits if temperature == 1 else logits / temperature
    return -torch.nn.functional.cross_entropy(scaled, targets, reduction="none")


@contextmanager
def _scoring_only(head: Module, places: Tensor) -> Iterator[None]:
    """Narrow the head's input in this thread. Calling the head directly would skip a model's logit scaling."""
    with _HOOK_LOCK:
        if _narrow not in head._forward_pre_hooks.values():
            head.register_forward_pre_hook(_narrow)
    token = _PLACES.set(places)
    try:
        yield
    finally:
        _PLACES.reset(token)


def _narrow(head: Module, args: tuple[Tensor, ...]) -> Tensor | None:
    places = _PLACES.get()
    return None if places is None else args[0].flatten(0, 1).index_select(0, places)[None]
