"""The scorer against a plain forward pass."""

import random

import pytest
import torch

from tersely.core.decoding import Sampling
from tersely.models import scoring
from tersely.models.adapters import add_adapters, merge_adapters, plain_weights
from tersely.training.course import Example


def examples():
    """Lengths that repeat and differ, under long and short prompts. Token 0 is scored like any other."""
    rng = random.Random(0)
    long, other, short = (rng.choices(range(24), k=length) for length in (35, 33, 3))
    shapes = [(long, 4), (long, 4), (long, 9), (other, 2), (short, 5), (short, 5), (short[:1], 7), (short, 1)]
    return [Example(prompt, [*rng.choices(range(24), k=length - 1), 0], []) for prompt, length in shapes]


@pytest.mark.parametrize("tight", [False, True])
def test_scores_and_gradients_match_a_plain_forward_pass(twins, tight, monkeypatch):
    if tight:  # each long sequence is then over a pass's limit, and its layers and logits are recomputed
        monkeypatch.setattr(scoring, "PASS_FLOATS", 30 * 11 * 32 * 2)
        monkeypatch.setattr(scoring, "LOGIT_FLOATS", 3 * 24)
    batch = examples()
    groups = [[batch[index] for index in group] for group in scoring.passes(twins.network, batch)]
    ordered = [example for group in groups for example in group]
    assert sorted(ordered) == sorted(batch)
    fast = torch.cat([scoring.read(twins.network, group, Sampling(0.7)).logp for group in groups])
    plain = torch.cat([twins.logprobs(e.prompt_ids, e.ids, 0.7)[range(len(e.ids)), e.ids] for e in ordered])
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    fast.sum().backward()
    plain.sum().backward()
    gradients = [[p.grad for p in network.parameters()] for network in (twins.network, twins.plain)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=2e-3)


def test_adapters_give_pefts_own_scores_and_gradients(twins):
    batch = examples()[:5:2]
    for network in (twins.network, twins.plain):
        add_adapters(network, 4, seed=0)
        torch.manual_seed(0)
        for weight in (each for each in network.parameters() if each.requires_grad):
            weight.data += 0.05 * torch.randn_like(weight)
    fast = torch.cat([scoring.read(twins.network, [example]).logp for example in batch])
    plain = torch.cat([twins.logprobs(e.prompt_ids, e.ids)[range(len(e.ids)), e.ids] for e in batch])
    (fast.sum() + plain.sum()).backward()
    gradients = [[p.grad for p in network.parameters()] for network in (twins.network, twins.plain)]
    torch.testing.assert_close((fast, gradients[0]), (plain, gradients[1]), atol=2e-3, rtol=2e-3)
    merged = plain_weights(twins.network)
    merge_adapters(twins.network)
    torch.testing.assert_close(merged, dict(twins.network.named_parameters()))
    torch.testing.assert_close(scoring.read(twins.network, batch[:1]).logp, plain[:4], atol=1e-4, rtol=1e-4)


def test_a_long_prompt_is_read_once_for_its_group():
    ids, *_ = scoring._pack([Example([2] * 100, [3] * length, []) for length in (5, 6, 7)])
    assert len(ids) == 99 + 5 + 6 + 7


@pytest.mark.parametrize("way", ["torch", "kernels"])
def test_logits_are_never_held_for_a_whole_pass(llama, way, path, monkeypatch):
    path(way)
    monkeypatch.setattr(scoring, "LOGIT_FLOATS", 50 * 24)
    held, width = [], 24 if way == "torch" else 48
    with torch.autograd.graph.saved_tensors_hooks(lambda t: held.append(t.shape) or t, lambda t: t):
        scoring.read(llama.network, [Example([1] * 10, [1] * 250, [])] * 4)
    assert max(shape[0] for shape in held if len(shape) == 2 and shape[1] == width) == 50
