"""8-bit products and models against plain twins."""

import os
import platform
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from twins import NATIVE, Twins, example, sample, sequence

from tersely.core.decoding import Sampling
from tersely.inference.backends.cpu import runner
from tersely.models import logprobs, quantized
from tersely.models.cpu import int8
from tersely.models.cpu.context import PassContext
from tersely.models.cpu.matrices import Inputs, Int8Matrix, pack_int8
from tersely.models.lora import add_adapter


def product(weight, x, bias=None):
    y = np.full((len(x), len(weight) + 7), 7, np.float32)
    Int8Matrix(len(weight), pack_int8(weight), None, bias).write(Inputs(x.numpy(), PassContext()), y, 3)
    assert (y[:, :3] == 7).all() and (y[:, -4:] == 7).all()
    return torch.from_numpy(y[:, 3:-4])


def plain_product(weight, x):
    size, blocks = int8.blocks_of(x.shape[1])
    turn = torch.from_numpy(int8.SIGNS[:size, None] * hadamard(size)).double()
    w, x = (
        torch.nn.functional.pad(each.double(), (0, size * blocks - each.shape[1])).unflatten(
            1, (blocks, size)
        )
        @ turn
        for each in (weight, x)
    )
    w_scale = w.abs().amax((1, 2), keepdim=True) / 127
    x_scale = torch.cat([x, x[..., ::2] + x[..., 1::2]], 2).abs().amax(2, keepdim=True) / 127
    return (
        ((x / x_scale).round() * x_scale).flatten(1) @ ((w / w_scale).round() * w_scale).flatten(1).T / size
    )


@pytest.mark.parametrize(("outputs", "inputs"), [(5, 8), (33, 64), (48, 200), (70, 576), (64, 1280)])
def test_products_match_their_plain_twin_in_any_batch(outputs, inputs):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(outputs, inputs).bfloat16(), torch.randn(outputs), torch.randn(210, inputs)
    x[::3, 2] *= 300  # as trained models have
    whole, exact = product(weight, x, bias), x @ weight.float().T
    assert (
        whole - bias - plain_product(weight, x)
    ).norm() < 1e-3 * exact.norm()  # a few ties round otherwise
    assert ((whole - bias - exact).norm(dim=1) < 0.02 * x.norm(dim=1) * outputs**0.5).all()
    for count in range(1, 28):
        assert product(weight, x[-count:], bias).equal(whole[-count:])


def test_the_largest_possible_sums_do_not_overflow():
    """A lone channel turns into equal numbers, so that every byte is at its limit."""
    lone = torch.cat([torch.eye(256)[:4], -torch.eye(256)[:4]]).repeat(1, 40)
    torch.testing.assert_close(product(lone, lone), lone @ lone.T, atol=0.4, rtol=0)


def test_zeros_stay_zeros_and_a_nan_stays_in_its_row():
    x = torch.zeros(3, 64)
    x[1, 5] = torch.nan
    y = product(torch.randn(16, 64), x)
    assert y[1].isnan().all() and y[::2].abs().max() < 1e-20


@pytest.mark.skipif(platform.machine() != "x86_64" or "NUMBA_CPU_NAME" in os.environ, reason="needs x86")
@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma"])
def test_processors_with_fewer_instructions_give_the_same_products(features):
    if features and torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("this processor has no more than that")
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "plain_twin or overflow"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0 and "6 passed" in done.stdout, done.stdout[-3000:]


@pytest.fixture(params=NATIVE)
def twins(request):
    quantized.quantize((twins := Twins(request.param)).network, None, backward=True)
    return twins


def adapt(twins):
    for network in (twins.network, twins.plain):
        add_adapter(network, 4, seed=0)
        torch.manual_seed(0)
        for weight in (each for each in network.parameters() if each.requires_grad):
            weight.data += 0.05 * torch.randn_like(weight)


def sequences():
    rng = random.Random(0)
    shared = rng.choices(range(24), k=70)
    prompts = [(*shared[: rng.choice([1, 32, 64, 70])], *rng.choices(range(24), k=n % 3)) for n in range(9)]
    return [sequence(prompt, seed, 20 + 7 * seed) for seed, prompt in enumerate(prompts)]


def test_a_sample_is_the_same_to_the_last_bit_however_it_is_batched(twins, path, monkeypatch):
    adapt(twins)

    def written(**limits):
        sample(twins.network, own := sequences(), Sampling(0.8, 0.9), (), **limits)
        return [(each.ids, each.logprobs) for each in own]

    alone = written(batch=1)
    assert written() == alone
    path("threads")  # step by step, with drafts
    monkeypatch.setattr(runner, "PREFILL_TOKENS", 23)
    assert written(batch=3) == written(capacity=330) == alone


def test_sampled_logprobs_are_near_fp32s_and_equal_the_trainers(twins):
    sample(twins.network, own := sequences(), Sampling(), ())
    sampled = torch.tensor([value for each in own for value in each.logprobs])
    with torch.no_grad():
        plain = torch.cat([twins.logprobs(e.prompt, e.ids)[range(len(e.ids)), e.ids] for e in own])
        trained = logprobs.compute_logprobs(twins.network, [example(e.prompt, e.ids) for e in own]).logprobs
    assert 1e-4 < (sampled - plain).abs().mean() < 0.04
    torch.testing.assert_close(trained, sampled, atol=1e-5, rtol=0)


@pytest.mark.parametrize("budget", [1000, 40, 4])  # as it is, recomputed, and in segments
def test_an_adapters_gradient_on_an_8_bit_base_is_near_that_on_fp32(twins, budget, monkeypatch):
    monkeypatch.setattr(logprobs, "token_budget", lambda _: budget)
    adapt(twins)
    prompt, ids = [3, 4, 5], random.Random(0).choices(range(24), k=60)
    logprobs.compute_logprobs(twins.network, [example(prompt, ids)]).logprobs.sum().backward()
    twins.logprobs(prompt, ids)[range(60), ids].sum().backward()
    ours, plain = (
        torch.cat([each.grad.flatten() for each in network.parameters() if each.requires_grad])
        for network in (twins.network, twins.plain)
    )
    assert (ours - plain).norm() < 0.12 * plain.norm()
