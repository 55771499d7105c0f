"""The sampler and the scorer, each against a plain forward pass."""

import random
from collections import Counter

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tersely.models import scoring
from tersely.models.sampler import sample
from tersely.training.sft import Example

SMALL = {"vocab_size": 24, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {**SMALL, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
ARCHITECTURES = {
    "gpt_neox": {**SMALL, "intermediate_size": 48},
    "llama": GROUPED,
    "qwen3": GROUPED,
    "gemma2": {**GROUPED, "sliding_window": 6, "final_logit_softcapping": 2.0},
    "gpt2": SMALL,
}
STOP = 1


@pytest.fixture(params=ARCHITECTURES)
def network(request):
    torch.manual_seed(0)
    special = {"bos_token_id": None, "eos_token_id": STOP, "pad_token_id": None}
    config = AutoConfig.for_model(
        request.param, initializer_range=0.15, **special, **ARCHITECTURES[request.param]
    )
    return AutoModelForCausalLM.from_config(config).eval()


def plain_logprobs(network, prompt, ids, temperature=1.0):
    logits = network(torch.tensor([[*prompt, *ids]])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)


def prompts(count):
    rng = random.Random(0)
    return [tuple(rng.choices(range(2, 24), k=rng.randint(1, 9))) for _ in range(count)]


@pytest.mark.parametrize("temperature", [0, 0.7, 1.5])
def test_sampled_logprobs_match_a_plain_forward_pass(network, temperature):
    batch = prompts(5) * 3
    sampled = sample(network, batch, range(15), temperature=temperature, max_tokens=70, stop_ids={STOP})
    for prompt, (ids, logprobs) in zip(batch, sampled, strict=True):
        plain = plain_logprobs(network, prompt, ids, temperature or 1)
        assert logprobs == pytest.approx(plain[range(len(ids)), ids].tolist(), abs=2e-4)
        assert STOP not in ids[:-1] and (ids[-1] == STOP or len(ids) == 70)
        assert temperature or ids == plain.argmax(-1).tolist()
    assert not temperature or len({len(ids) for ids, _ in sampled}) > 2  # rows were dropped along the way


def test_a_sample_does_not_depend_on_its_batch(network):
    settings = {"temperature": 1.0, "max_tokens": 20, "stop_ids": {STOP}}
    together = sample(network, prompts(6), range(6), **settings)
    alone = [sample(network, [prompt], [seed], **settings)[0] for seed, prompt in enumerate(prompts(6))]
    assert [ids for ids, _ in together] == [ids for ids, _ in alone]


def test_tokens_are_drawn_from_the_models_distribution(network):
    sampled = sample(network, [(3, 4)] * 4000, range(4000), temperature=0.8, max_tokens=1, stop_ids=())
    counts = Counter(ids[0] for ids, _ in sampled)
    expected = plain_logprobs(network, (3, 4), [0], 0.8)[0].exp()
    assert [counts[token] / 4000 for token in range(24)] == pytest.approx(expected.tolist(), abs=0.025)


def test_scores_and_gradients_match_a_plain_forward_pass(network):
    # Token 0 is also the padding, and must be scored like any other.
    examples = [Example(list(p), [*r, 0], []) for p, r in zip(prompts(5), prompts(10)[5:], strict=True)]
    fast = scoring.token_logprobs(network, examples, 0.7)
    plain = torch.cat(
        [plain_logprobs(network, e.prompt_ids, e.ids, 0.7)[range(len(e.ids)), e.ids] for e in examples]
    )
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(each.sum(), list(network.parameters())) for each in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_large_vocabulary_is_scored_a_few_sequences_at_a_time(network):
    network.config.vocab_size = 150_000
    groups = scoring.passes(network, [Example([1] * 10, [1] * 250, [])] * 16)
    assert sorted(index for group in groups for index in group) == list(range(16))
    assert max(map(len, groups)) == 2
