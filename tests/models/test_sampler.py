"""The sampler against a plain forward pass."""

import random
from collections import Counter

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from tersely.core.decoding import PLAIN, Sampling
from tersely.models import choosing, decoders
from tersely.models.cpu import decoder as cpu_decoder
from tersely.models.local import LocalModel
from tersely.models.sampler import Response, sample
from tersely.models.scoring import read
from tersely.tasks import draw_problems, load_task
from tersely.training.course import Example

STOP = 1


def prompts(count):
    rng = random.Random(0)
    return [tuple(rng.choices(range(2, 24), k=rng.choice([1, 2, 5, 9, 16, 37]))) for _ in range(count)]


def write(network, prompts, temperature, limit, seeds=None, drafters=None, **cuts):
    responses = [
        Response(prompt, seeds[i] if seeds else i, limit, drafters and drafters[i])
        for i, prompt in enumerate(prompts)
    ]
    sample(network, responses, Sampling(temperature, **cuts), {STOP})
    return responses


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_sampled_logprobs_match_a_plain_forward_pass(twins, temperature, monkeypatch):
    monkeypatch.setattr(decoders, "PREFILL_TOKENS", 12)
    monkeypatch.setattr(cpu_decoder, "PREFILL_TOKENS", 12)
    monkeypatch.setattr(cpu_decoder, "HEADROOM", 16)
    responses = write(twins.network, prompts(5) * 3, temperature, 70)
    for each in responses:
        plain = twins.logprobs(each.prompt, each.ids, temperature or 1)
        assert each.logprobs == pytest.approx(plain[range(len(each.ids)), each.ids].tolist(), abs=2e-4)
        assert STOP not in each.ids[:-1] and (each.ids[-1] == STOP or len(each.ids) == 70)
        assert temperature or each.ids == plain.argmax(-1).tolist()
    assert not temperature or len({len(each.ids) for each in responses}) > 2  # rows left along the way


def test_a_sample_does_not_depend_on_its_batch(twins):
    together = write(twins.network, prompts(6), 1.0, 20)
    alone = [write(twins.network, [prompt], 1.0, 20, [seed])[0] for seed, prompt in enumerate(prompts(6))]
    assert [each.ids for each in together] == [each.ids for each in alone]


def test_rows_that_start_as_others_finish_sample_the_same(twins):
    responses, finished = [Response(prompt, seed, 20) for seed, prompt in enumerate(prompts(14))], []
    sample(twins.network, responses, PLAIN, {STOP}, finished.append, batch=5)
    assert [each.ids for each in responses] == [
        each.ids for each in write(twins.network, prompts(14), 1.0, 20)
    ]
    assert sum(finished) == 14


def test_drafts_right_or_wrong_change_no_sample(twins):
    expected, rng = write(twins.network, prompts(8), 1.2, 40), random.Random(0)

    def drafter(truth):
        ahead = truth + [5] * 9
        return lambda ids: [
            token if rng.random() < 0.8 else rng.randrange(24)
            for token in ahead[len(ids) :][: rng.randrange(9)]
        ]

    drafted = write(twins.network, prompts(8), 1.2, 40, drafters=[drafter(each.ids) for each in expected])
    for one, other in zip(drafted, expected, strict=True):
        assert one.ids == other.ids
        assert one.logprobs == pytest.approx(other.logprobs, abs=2e-4)


def test_drafted_tokens_are_drawn_from_the_models_distribution(llama, monkeypatch):
    monkeypatch.setattr(cpu_decoder, "DRAFTED_ROWS", 6000)
    responses = write(llama.network, [(3, 4)] * 6000, 0.8, 3, drafters=[lambda ids: [7]] * 6000)
    first = llama.logprobs((3, 4), [0], 0.8)[0].exp()
    second = sum(first[t] * llama.logprobs((3, 4), [t, 0], 0.8)[1].exp() for t in range(24) if t != STOP)
    for position, expected in enumerate([first, second]):
        counts = Counter(each.ids[position] for each in responses if len(each.ids) > position)
        assert [counts[token] / 6000 for token in range(24)] == pytest.approx(expected.tolist(), abs=0.02)


def test_the_rules_drafts_save_passes_and_change_nothing(tiny_run, monkeypatch):
    model, calls = LocalModel.load(tiny_run / "models/aot-o3"), []
    task = load_task(model.card.task)
    feed = cpu_decoder.CpuDecoder.feed
    monkeypatch.setattr(cpu_decoder.CpuDecoder, "feed", lambda *args: calls.append(1) or feed(*args))
    requests = [model.card.request(task, problem, 0) for problem in draw_problems(task, "test", 8)]
    passes, texts = [], []
    for each in (requests, [request._replace(drafter=None) for request in requests]):
        texts.append([model.generate([request], model.card.decoding(0.5))[0].text for request in each])
        passes.append(len(calls) - sum(passes))
    assert texts[0] == texts[1]
    assert passes[0] < 0.75 * passes[1]


@pytest.mark.parametrize("size", [1500, 2048])
def test_a_large_vocabulary_is_searched_like_a_small_one(size):
    torch.manual_seed(0)
    weights = torch.rand(500, size) * (torch.rand(500, size) < 0.02)
    shares = torch.cat([1 - torch.rand(498, 1), torch.tensor([[1], [1e-16]])])
    running = weights.double().cumsum(-1)
    assert choosing._invert(weights, shares).equal(torch.searchsorted(running, shares * running[:, -1:]))


def test_the_compiled_step_samples_what_the_plain_one_does(llama, path, monkeypatch):
    path("torch")

    def run():
        responses = [Response((3, 4, 5), seed, 3, lambda ids: []) for seed in range(3)]
        sample(llama.network, responses, PLAIN, ())
        return [each.ids for each in responses]

    expected = run()
    monkeypatch.setenv("TERSELY_COMPILE", "1")
    assert run() == expected
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize(("top_p", "top_k"), [(0.7, 0), (1.0, 3), (0.8, 5)])
def test_top_p_and_top_k_match_transformers_in_sampler_and_trainer(twins, top_p, top_k, monkeypatch):
    monkeypatch.setattr(choosing, "NUCLEUS", 2)  # so that the search for top-p has to widen
    warpers = [TemperatureLogitsWarper(1.3), TopKLogitsWarper(top_k or 24), TopPLogitsWarper(top_p)]
    for each in write(twins.network, prompts(3), 1.3, 12, top_p=top_p, top_k=top_k):
        logits = twins.logprobs(each.prompt, each.ids)
        for warper in warpers:
            logits = warper(None, logits)
        plain = logits.log_softmax(-1)[range(len(each.ids)), each.ids].tolist()
        trainer = read(twins.network, [Example(list(each.prompt), each.ids, [])], Sampling(1.3, top_p, top_k))
        assert each.logprobs == pytest.approx(plain, abs=2e-4)
        assert trainer.logp.tolist() == pytest.approx(plain, abs=2e-4)


def test_rows_that_outgrow_the_cache_wait_and_sample_the_same(twins, monkeypatch):
    monkeypatch.setattr("tersely.models.sampler.ALLOWANCE", 2)
    monkeypatch.setattr("tersely.models.sampler.CHECK_EVERY", 2)
    tight, roomy = ([Response(prompt, seed, 30) for seed, prompt in enumerate(prompts(6))] for _ in range(2))
    sample(twins.network, tight, PLAIN, (), capacity=90)
    sample(twins.network, roomy, PLAIN, ())
    assert [each.ids for each in tight] == [each.ids for each in roomy]
