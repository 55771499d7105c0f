"""Log-probs of given responses, in passes small enough to keep memory bounded."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer, PreTrainedModel

from tersely.core.decoding import PLAIN, Sampling
from tersely.models.attention import Block, Packed, is_fast
from tersely.models.choosing import token_logprobs
from tersely.models.cpu.blueprint import runs_natively
from tersely.models.cpu.scorer import CpuScorer
from tersely.models.latent import read_latent, thoughts_of

PASS_FLOATS = 7 * 2**25  # activations held at once on a CPU; a GPU gets a share of its memory
LOGIT_FLOATS = 2**26
SHARED_FROM = 32  # a prompt of this many tokens is read once for the responses in a pass


class Continuation(Protocol):
    @property
    def prompt_ids(self) -> list[int]: ...

    @property
    def ids(self) -> list[int]: ...


class Reading(NamedTuple):
    """Both are flat over the response tokens, sequence after sequence."""

    logp: Tensor
    hidden: Tensor  # the last layer's state from which each token was predicted


def pass_tokens(network: PreTrainedModel) -> int:
    """How many tokens' activations fit in a pass."""
    config, floats = network.config.get_text_config(), PASS_FLOATS
    if network.device.type == "cuda":
        floats = torch.cuda.get_device_properties(network.device).total_memory // 16
    widths = 11 if runs_natively(network) else 24  # what a layer keeps for a token
    return floats // (widths * config.hidden_size * config.num_hidden_layers)


def passes(network: PreTrainedModel, sequences: Sequence[Continuation], at_least: int = 1) -> list[list[int]]:
    """Share the sequences' indices out evenly, with those of one long prompt or one length side by side."""
    if thoughts_of(network):  # its passes are padded, and hold all their logits
        longest = max(len(s.prompt_ids) + len(s.ids) for s in sequences)
        tokens = min(pass_tokens(network), LOGIT_FLOATS // network.config.get_text_config().vocab_size)
        size = max(1, tokens // longest)
        return [list(range(len(sequences))[at : at + size]) for at in range(0, len(sequences), size)]
    if not is_fast(network):
        return [[index] for index in range(len(sequences))]
    long = [tuple(s.prompt_ids) if len(s.prompt_ids) >= SHARED_FROM else () for s in sequences]
    uses = Counter(long)
    prompts = [prompt if uses[prompt] > 1 else () for prompt in long]
    lengths = [len(s.prompt_ids) + len(s.ids) for s in sequences]
    limit = min(pass_tokens(network), sum(lengths) / at_least + max(lengths) * (at_least > 1))
    groups: list[list[int]] = []
    used = 0
    for index in sorted(range(len(sequences)), key=lambda index: (prompts[index], -lengths[index])):
        used += lengths[index] - len(prompts[index]) * bool(
            groups and prompts[groups[-1][-1]] == prompts[index]
        )
        if not groups or used > limit:
            groups.append([])
            used = lengths[index]
        groups[-1].append(index)
    return groups


def own_gradient(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


def read(
    network: PreTrainedModel,
    sequences: Sequence[Continuation],
    sampling: Sampling | None = PLAIN,
    gradient: Callable[[Tensor], Tensor] = own_gradient,
) -> Reading:
    """One pass. With no `sampling`, it stops short of the log-probs.

    For a model that runs natively, `gradient` says where each parameter's is to be added up.
    """
    if thoughts_of(network):
        prompts, responses = [s.prompt_ids for s in sequences], [s.ids for s in sequences]
        logp = read_latent(network, prompts, responses, sampling or PLAIN)
        return Reading(logp, logp.new_empty(0))
    *arrays, blocks = _pack(sequences)
    ids, positions, places, targets = (torch.from_numpy(np.array(each)).to(network.device) for each in arrays)
    # Sharded layers are always recomputed, so that every process gathers them as often as the others.
    too_long = len(ids) > pass_tokens(network) or getattr(network, "sharded", False)
    if runs_natively(network):
        scorer = CpuScorer(network, blocks, gradient, too_long)
        hidden = scorer.hidden(ids, positions, places)
        return Reading(_in_chunks(scorer.logprobs, network, hidden, targets, sampling), hidden)
    _recompute(network, too_long)
    if not is_fast(network):
        output = network(input_ids=ids[None], use_cache=False, output_hidden_states=True)
        logits, hidden = output.logits[0, places].float(), output.hidden_states[-1][0, places]
        return Reading(token_logprobs(logits, targets, sampling or PLAIN), hidden)
    output = network.base_model(
        input_ids=ids[None], position_ids=positions[None], use_cache=False, layout=Packed(blocks)
    )
    hidden = output.last_hidden_state.squeeze(0).index_select(0, places)
    return Reading(_in_chunks(partial(_head, network), network, hidden, targets, sampling), hidden)


def _in_chunks(
    head: Callable[..., Tensor],
    network: PreTrainedModel,
    hidden: Tensor,
    targets: Tensor,
    sampling: Sampling | None,
) -> Tensor:
    """Only the last chunk's logits are held; the backward pass makes the others again."""
    if sampling is None:
        return hidden.new_empty(0)
    size = max(1, LOGIT_FLOATS // network.config.vocab_size)
    *earlier, last = zip(hidden.split(size), targets.split(size), strict=True)
    remade = [checkpoint(head, *chunk, sampling, use_reentrant=False) for chunk in earlier]
    return torch.cat([*remade, head(*last, sampling)])


def _head(network: PreTrainedModel, hidden: Tensor, targets: Tensor, sampling: Sampling) -> Tensor:
    logits = network.get_output_embeddings()(hidden)
    if cap := getattr(network.config, "final_logit_softcapping", None):
        logits = torch.tanh(logits / cap) * cap
    return token_logprobs(logits, targets, sampling)


def _pack(
    sequences: Sequence[Continuation],
) -> tuple[list[int], list[int], list[int], list[int], list[Block]]:
    """Input ids and their positions, the places that predict a response token, and those tokens.

    Responses are marked by place, not by id, so a stop token that doubles as padding is still scored.
    """
    ids: list[int] = []
    positions: list[int] = []
    places: list[int] = []
    blocks: list[Block] = []
    for prompt, alike in itertools.groupby(sequences, lambda sequence: sequence.prompt_ids):
        group, shared, prefix = list(alike), 0, None
        if len(group) > 1 and len(prompt) >= SHARED_FROM:
            shared, prefix = len(prompt) - 1, len(blocks)
            ids += prompt[:shared]
            positions += range(shared)
            blocks.append(Block(1, shared))
        for sequence in group:
            own = prompt[shared:] + sequence.ids[:-1]
            ids += own
            positions += range(shared, shared + len(own))
            places += range(len(ids) - len(sequence.ids), len(ids))
            joins = blocks and blocks[-1][1:] == (len(own), prefix)
            blocks.append(Block(blocks.pop().rows + 1 if joins else 1, len(own), prefix))
    return ids, positions, places, [token for sequence in sequences for token in sequence.ids], blocks


def _recompute(network: PreTrainedModel, wanted: bool) -> None:
    """Checkpoint the layers for a sequence too long to hold. Their parts stay in eval mode."""
    if wanted != getattr(network, "recomputing", False):
        network.recomputing = wanted
        for layer in network.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.training = layer.gradient_checkpointing = wanted
                layer._gradient_checkpointing_func = partial(checkpoint, use_reentrant=False)
