"""The CPU's kernels against PyTorch, on the sizes where their tiles do not come out even."""

import numpy as np
import pytest
import torch
from transformers.activations import ACT2FN
from twins import ask, generate

from tersely.core.decoding import Sampling
from tersely.inference.backends.transformers import TransformersRunner
from tersely.inference.local import LocalSampler
from tersely.models.cpu import model as cpu_model
from tersely.models.cpu import softmax
from tersely.models.cpu.context import PassContext
from tersely.models.cpu.layers import Activation
from tersely.models.cpu.matrices import Fp32Matrix, Inputs
from tersely.models.local import LocalModel
from tersely.models.logprobs import compute_logprobs


@pytest.mark.parametrize("way", ["kernels", "threads"])
@pytest.mark.parametrize(
    ("outputs", "inputs"), [(16, 8), (17, 40), (5, 16), (20, 12), (17, 48), (301, 272), (35, 4112)]
)
def test_products_fill_their_own_columns_and_no_others(outputs, inputs, way, path):
    path(way)
    torch.manual_seed(0)
    layer = torch.nn.Linear(inputs, outputs)
    for count in [*range(1, 40), 159, 160, 163]:
        x, y = torch.randn(count, inputs), torch.full((count + 1, outputs + 9), 7.0)
        Fp32Matrix(layer.weight, layer.bias).write(Inputs(x.numpy(), PassContext()), y[:count].numpy(), 4)
        torch.testing.assert_close(y[:count, 4:-5], layer(x), atol=2e-5, rtol=0)
        y[:count, 4:-5] = 7
        assert (y == 7).all()


@pytest.mark.parametrize("name", cpu_model.GATES)
def test_activations_and_their_slopes_are_as_exact_as_float32(name):
    x = torch.cat([torch.linspace(-12, 12, 1596), torch.tensor([-1e4, -90, 90, 1e4])])[None]
    exact = x.double().requires_grad_()
    (value := ACT2FN[name](exact)).sum().backward()
    part = Activation(cpu_model._gate_terms(name), gated=False)
    np.testing.assert_allclose(part.forward(x.numpy(), PassContext()), value.detach(), atol=5e-7, rtol=5e-7)
    np.testing.assert_allclose(part.backward(x.numpy(), np.ones_like(x), None), exact.grad, atol=3e-6)


@pytest.mark.parametrize("temperature", [0.0, 0.3, 1.0])
@pytest.mark.parametrize(("top_p", "top_k"), [(1.0, 0), (0.95, 0), (1.0, 700), (0.6, 40)])
def test_both_ways_of_choosing_pick_the_same_tokens(temperature, top_p, top_k):
    torch.manual_seed(0)
    logits = (3 * torch.randn(200, 2048)).masked_fill(torch.rand(200, 2048) < 0.5, -torch.inf)
    draws = [*(1 - torch.rand(198)).tolist(), 1e-16, 1.0]
    sampling = Sampling(temperature, top_p, top_k)
    expected, expected_logps = TransformersRunner.sample(None, logits.clone(), sampling, draws)
    tokens, logps = np.empty(200, np.int64), np.empty(200)
    softmax.choose(
        0, logits.numpy().copy(), *softmax.settings(2048, sampling), np.array(draws), tokens, logps
    )
    assert tokens[:-1].tolist() == expected[:-1] and np.isfinite(logps).all()
    np.testing.assert_allclose(logps[:-1], expected_logps[:-1], atol=1e-4)


def test_a_real_model_agrees_with_plain_transformers():
    model = LocalModel.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    requests = [ask("Name a colour.", seed, temperature=1, max_tokens=8) for seed in range(2)]
    rollouts = [reply.tokens for reply in generate(LocalSampler(model), requests)]
    with torch.no_grad():
        scored = compute_logprobs(model.network, rollouts).logprobs.tolist()
        model.network.without_kernels = True
        plain = [
            value for each in rollouts for value in compute_logprobs(model.network, [each]).logprobs.tolist()
        ]
    assert [value for each in rollouts for value in each.logprobs] == pytest.approx(plain, abs=2e-4)
    assert scored == pytest.approx(plain, abs=2e-4)
