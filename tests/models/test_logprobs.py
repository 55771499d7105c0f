"""The scorer against a plain forward pass."""

import random

import pytest
import torch
from twins import example

from tersely.core.decoding import Sampling
from tersely.models import logprobs
from tersely.models.cpu.forward import pack
from tersely.models.lora import add_adapter, merge_adapter


def examples():
    """Lengths that repeat and differ, under long and short prompts. Token 0 is scored like any other."""
    rng = random.Random(0)
    long, other, short = (rng.choices(range(24), k=length) for length in (35, 33, 3))
    shapes = [(long, 4), (long, 4), (long, 9), (other, 2), (short, 5), (short, 5), (short[:1], 7), (short, 1)]
    return [example(prompt, [*rng.choices(range(24), k=length - 1), 0]) for prompt, length in shapes]


@pytest.mark.parametrize("tight", [False, True])
def test_scores_and_gradients_match_a_plain_forward_pass(twins, tight, monkeypatch):
    if tight:  # each long sequence is then over a pass's limit, and its layers and logits are recomputed
        monkeypatch.setattr(logprobs, "ACTIVATION_FLOATS", 30 * 11 * 32 * 2)
        monkeypatch.setattr(logprobs, "LOGIT_FLOATS", 3 * 24)
    batch = examples()
    groups = [[batch[index] for index in group] for group in logprobs.micro_batches(twins.network, batch)]
    ordered = [each for group in groups for each in group]
    assert sorted(ordered) == sorted(batch)
    fast = torch.cat(
        [logprobs.compute_logprobs(twins.network, group, Sampling(0.7)).logprobs for group in groups]
    )
    plain = torch.cat([twins.logprobs(e.prompt_ids, e.ids, 0.7)[range(len(e.ids)), e.ids] for e in ordered])
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    fast.sum().backward()
    plain.sum().backward()
    gradients = [[p.grad for p in network.parameters()] for network in (twins.network, twins.plain)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=2e-3)


def test_adapters_give_pefts_own_scores_and_gradients(twins):
    batch = examples()[:5:2]
    for network in (twins.network, twins.plain):
        add_adapter(network, 4, seed=0)
        torch.manual_seed(0)
        for weight in (each for each in network.parameters() if each.requires_grad):
            weight.data += 0.05 * torch.randn_like(weight)
    fast = torch.cat([logprobs.compute_logprobs(twins.network, [each]).logprobs for each in batch])
    plain = torch.cat([twins.logprobs(e.prompt_ids, e.ids)[range(len(e.ids)), e.ids] for e in batch])
    (fast.sum() + plain.sum()).backward()
    gradients = [[p.grad for p in network.parameters()] for network in (twins.network, twins.plain)]
    torch.testing.assert_close((fast, gradients[0]), (plain, gradients[1]), atol=2e-3, rtol=2e-3)
    merge_adapter(twins.network)
    torch.testing.assert_close(
        logprobs.compute_logprobs(twins.network, batch[:1]).logprobs, plain[:4], atol=1e-4, rtol=1e-4
    )


def test_a_long_prompt_is_read_once_for_its_group():
    ids, *_ = pack([example([2] * 100, [3] * length) for length in (5, 6, 7)])
    assert len(ids) == 99 + 5 + 6 + 7


@pytest.mark.parametrize("way", ["torch", "kernels"])
def test_logits_are_never_held_for_a_whole_pass(llama, way, path, monkeypatch):
    path(way)
    monkeypatch.setattr(logprobs, "LOGIT_FLOATS", 50 * 24)
    held, width = [], 24 if way == "torch" else 48
    with torch.autograd.graph.saved_tensors_hooks(lambda t: held.append(t.shape) or t, lambda t: t):
        logprobs.compute_logprobs(llama.network, [example([1] * 10, [1] * 250)] * 4)
    assert max(shape[0] for shape in held if len(shape) == 2 and shape[1] == width) == 50
