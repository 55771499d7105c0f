"""Log-probs of given completions, in micro-batches small enough to keep memory bounded."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer, PreTrainedModel

from tersely.core.decoding import PLAIN, Sampling
from tersely.core.trajectory import Tokens
from tersely.models.architectures import is_known
from tersely.models.cpu.forward import SHARED_FROM, CpuForward
from tersely.models.cpu.model import uses_kernels
from tersely.models.latent import latent_logprobs, thoughts_of
from tersely.models.logits import token_logprobs

ACTIVATION_FLOATS = 7 * 2**25  # held at once on a CPU; a GPU gets a share of its memory
LOGIT_FLOATS = 2**26


class Output(NamedTuple):
    """Both are flat over the completions' tokens, sequence after sequence."""

    logprobs: Tensor
    hidden: Tensor  # the last layer's state from which each token was predicted


def token_budget(network: PreTrainedModel) -> int:
    """How many tokens' activations fit in a micro-batch."""
    config, floats = network.config.get_text_config(), ACTIVATION_FLOATS
    if network.device.type == "cuda":
        floats = torch.cuda.get_device_properties(network.device).total_memory // 16
    widths = 11 if uses_kernels(network) else 24  # what a layer keeps for a token
    return floats // (widths * config.hidden_size * config.num_hidden_layers)


def micro_batches(
    network: PreTrainedModel, sequences: Sequence[Tokens], at_least: int = 1
) -> list[list[int]]:
    """Share the sequences' indices out evenly, with those of one long prompt or one length side by side."""
    lengths, packed = [len(s.prompt_ids) + len(s.ids) for s in sequences], uses_kernels(network)
    long = [tuple(s.prompt_ids) if packed and len(s.prompt_ids) >= SHARED_FROM else () for s in sequences]
    uses = Counter(long)
    shared = [prompt if uses[prompt] > 1 else () for prompt in long]
    budget = token_budget(network)
    if not is_known(network):  # all of its logits are held at once
        budget = min(budget, LOGIT_FLOATS // network.config.get_text_config().vocab_size)
    limit = min(budget, sum(lengths) / at_least + max(lengths) / 2)  # the last batch takes what is left over
    batches: list[list[int]] = []
    used = 0
    for index in sorted(range(len(sequences)), key=lambda index: (shared[index], -lengths[index])):
        if batches and packed:
            used += lengths[index] - len(shared[index]) * (shared[batches[-1][-1]] == shared[index])
        else:  # padded to the first, which is the longest
            used += lengths[batches[-1][0] if batches else index]
        if used > (limit if len(batches) < at_least else budget) or not batches:
            batches.append([])
            used = lengths[index]
        batches[-1].append(index)
    return batches


def grad_buffer(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


def compute_logprobs(
    network: PreTrainedModel,
    sequences: Sequence[Tokens],
    sampling: Sampling | None = PLAIN,
    grad_of: Callable[[Tensor], Tensor] = grad_buffer,
) -> Output:
    """One micro-batch. With no `sampling`, only the hidden states are wanted.

    The CPU kernels add each parameter's gradient into `grad_of` it.
    """
    if thoughts_of(network):
        logprobs = latent_logprobs(network, sequences, sampling or PLAIN)
        return Output(logprobs, logprobs.new_empty(0))
    targets = torch.tensor([token for s in sequences for token in s.ids], device=network.device)
    if not uses_kernels(network):
        # FSDP gathers the weights around a method that it has been told of.
        forward = getattr(network, "sharded_forward", partial(padded_forward, network))
        return Output(*forward(sequences, targets, sampling))
    kernels = CpuForward(network, sequences, grad_of, token_budget(network))
    hidden = kernels.hidden()
    return Output(_in_chunks(kernels.logprobs, network, hidden, targets, sampling), hidden)


def padded_forward(
    network: PreTrainedModel, sequences: Sequence[Tokens], targets: Tensor, sampling: Sampling | None
) -> tuple[Tensor, Tensor]:
    """Transformers' own layers. Padding comes last, where causal attention needs no mask for it.

    Completions are found by place, not by id, so a stop token that doubles as padding is still scored.
    """
    rows = [torch.tensor(s.prompt_ids + s.ids[:-1]) for s in sequences]
    ids = pad_sequence(rows, batch_first=True).to(network.device)
    starts = [row * ids.shape[1] + len(s.prompt_ids) - 1 for row, s in enumerate(sequences)]
    spans = [torch.arange(start, start + len(s.ids)) for start, s in zip(starts, sequences, strict=True)]
    places = torch.cat(spans).to(network.device)
    # Sharded layers are always recomputed, so that every process gathers them as often as the others.
    with _checkpointing(network, ids.numel() > token_budget(network) or hasattr(network, "sharded_forward")):
        if not is_known(network):
            output = network.forward(input_ids=ids, use_cache=False, output_hidden_states=True)
            logits = output.logits.flatten(0, 1)[places]
            hidden = output.hidden_states[-1].flatten(0, 1)[places]
            return token_logprobs(logits, targets, sampling or PLAIN), hidden
        hidden = network.base_model(input_ids=ids, use_cache=False).last_hidden_state.flatten(0, 1)[places]
    return _in_chunks(partial(_head, network), network, hidden, targets, sampling), hidden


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


@contextmanager
def _checkpointing(network: PreTrainedModel, wanted: bool) -> Iterator[None]:
    """Only the layers are put in training mode. Their parts stay out of it, so dropout stays off."""
    layers = [each for each in network.modules() if wanted and isinstance(each, GradientCheckpointingLayer)]
    for layer in layers:
        layer.training = layer.gradient_checkpointing = True
        layer._gradient_checkpointing_func = partial(checkpoint, use_reentrant=False)
    yield
    for layer in layers:
        layer.training = False
