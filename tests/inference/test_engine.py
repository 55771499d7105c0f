"""The sampler against a plain forward pass."""

import random
from collections import Counter

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper
from twins import example, generate, sample, sequence

from tersely.core.decoding import PLAIN, Sampling
from tersely.inference.backends.cpu import pages
from tersely.inference.backends.cpu import runner as cpu
from tersely.inference.engine import ModelEngine
from tersely.inference.local import LocalSampler
from tersely.inference.sampler import Request
from tersely.models import kv_batch, logits
from tersely.models.cpu.attention import PAGE
from tersely.models.local import LocalModel
from tersely.models.logprobs import compute_logprobs
from tersely.tasks import draw_problems, load_task

STOP = 1


def prompts(count):
    rng = random.Random(0)
    return [tuple(rng.choices(range(2, 24), k=rng.choice([1, 2, 5, 9, 16, 37]))) for _ in range(count)]


def write(network, prompts, temperature, limit, seeds=None, drafters=None, **cuts):
    responses = [
        sequence(prompt, seeds[i] if seeds else i, limit, drafters and drafters[i])
        for i, prompt in enumerate(prompts)
    ]
    sample(network, responses, Sampling(temperature, **cuts), {STOP})
    return responses


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_sampled_logprobs_match_a_plain_forward_pass(twins, temperature, monkeypatch):
    monkeypatch.setattr(kv_batch, "PREFILL_TOKENS", 12)
    monkeypatch.setattr(cpu, "PREFILL_TOKENS", 12)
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
    responses = [sequence(prompt, seed, 2 + 3 * (seed % 7)) for seed, prompt in enumerate(prompts(14))]
    steps = sample(twins.network, responses, PLAIN, (), batch=5)
    for each, alone in zip(responses, write(twins.network, prompts(14), 1.0, 20), strict=True):
        assert each.ids[: len(alone.ids)] == alone.ids[: len(each.ids)]
        assert each.logprobs[: len(alone.ids)] == pytest.approx(alone.logprobs[: len(each.ids)], abs=2e-4)
    assert steps < 3 * 20 - 5  # which batches that wait for their longest would need


def test_drafts_right_or_wrong_change_no_sample(twins, monkeypatch):
    monkeypatch.setattr(cpu, "NARROW", 0)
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
    monkeypatch.setattr(cpu, "NARROW", 0)
    responses = [sequence((3, 4), seed, 3, lambda ids: [7]) for seed in range(6000)]
    sample(llama.network, responses, Sampling(0.8), {STOP}, batch=2)
    first = llama.logprobs((3, 4), [0], 0.8)[0].exp()
    second = sum(first[t] * llama.logprobs((3, 4), [t, 0], 0.8)[1].exp() for t in range(24) if t != STOP)
    for position, expected in enumerate([first, second]):
        counts = Counter(each.ids[position] for each in responses if len(each.ids) > position)
        assert [counts[token] / 6000 for token in range(24)] == pytest.approx(expected.tolist(), abs=0.02)


def test_the_rules_drafts_save_passes_and_change_nothing(tiny_run, monkeypatch):
    model, calls = LocalModel.load(tiny_run / "models/aot-o3"), []
    task = load_task(model.metadata.task)
    monkeypatch.setattr(cpu, "NARROW", 0)
    feed = cpu.CpuRunner.decode
    monkeypatch.setattr(cpu.CpuRunner, "decode", lambda *args: calls.append(1) or feed(*args))
    requests = [Request.of(model.metadata, task, problem, 0) for problem in draw_problems(task, "test", 8)]
    passes, texts, sampler = [], [], LocalSampler(model)
    for each in (requests, [request._replace(drafter=None) for request in requests]):
        texts.append(
            [
                generate(sampler, [request._replace(temperature=0.5, max_tokens=150)])[0].response
                for request in each
            ]
        )
        passes.append(len(calls) - sum(passes))
    assert texts[0] == texts[1]
    assert passes[0] < 0.75 * passes[1]


@pytest.mark.parametrize("size", [1500, 2048])
def test_a_large_vocabulary_is_searched_like_a_small_one(size):
    torch.manual_seed(0)
    weights = torch.rand(500, size) * (torch.rand(500, size) < 0.02)
    shares = torch.cat([1 - torch.rand(498, 1), torch.tensor([[1], [1e-16]])])
    running = weights.double().cumsum(-1)
    assert logits._invert(weights, shares).equal(torch.searchsorted(running, shares * running[:, -1:]))


@pytest.mark.parametrize(("top_p", "top_k"), [(0.7, 0), (1.0, 3), (0.8, 5)])
def test_top_p_and_top_k_match_transformers_in_sampler_and_trainer(twins, top_p, top_k, monkeypatch):
    monkeypatch.setattr(logits, "NUCLEUS", 2)  # so that the search for top-p has to widen
    warpers = [TemperatureLogitsWarper(1.3), TopKLogitsWarper(top_k or 24), TopPLogitsWarper(top_p)]
    for each in write(twins.network, prompts(3), 1.3, 12, top_p=top_p, top_k=top_k):
        scores = twins.logprobs(each.prompt, each.ids)
        for warper in warpers:
            scores = warper(None, scores)
        plain = scores.log_softmax(-1)[range(len(each.ids)), each.ids].tolist()
        trainer = compute_logprobs(
            twins.network, [example(list(each.prompt), each.ids)], Sampling(1.3, top_p, top_k)
        )
        assert each.logprobs == pytest.approx(plain, abs=2e-4)
        assert trainer.logprobs.tolist() == pytest.approx(plain, abs=2e-4)


def test_rows_that_outgrow_the_cache_wait_and_sample_the_same(twins, monkeypatch):
    monkeypatch.setattr("tersely.inference.engine.LOOKAHEAD", 2)
    monkeypatch.setattr("tersely.inference.engine.CHECK_EVERY", 2)
    monkeypatch.setattr("tersely.inference.scheduler.CHECK_EVERY", 2)
    tight, roomy = ([sequence(prompt, seed, 30) for seed, prompt in enumerate(prompts(6))] for _ in range(2))
    sample(twins.network, tight, PLAIN, (), capacity=90)
    sample(twins.network, roomy, PLAIN, ())
    assert [each.ids for each in tight] == [each.ids for each in roomy]


def test_a_shared_system_prompt_is_counted_and_stored_once(llama):
    system = tuple(random.Random(0).choices(range(24), k=10 * PAGE))
    engine = ModelEngine(llama.network, 64, max_cached_tokens=(10 + 20) * PAGE)
    for number in range(24):
        engine.add(sequence((*system, number), number, 9))
    engine.step()
    assert len(engine.scheduler.running) == 20
    assert len({page for row in engine.runner.rows for page in row.pages}) == 10 + 20


def test_the_cache_stays_within_its_limit_however_many_sequences_pass(llama, monkeypatch):
    monkeypatch.setattr(pages, "SLAB", 1)
    engine, ended = ModelEngine(llama.network, 64, max_cached_tokens=40 * PAGE), 0
    for seed, prompt in enumerate(prompts(120)):
        engine.add(sequence(prompt, seed, 20 + 37 * (seed % 9)))
    while ended < 120:
        ended += len(engine.step())
    assert engine.runner.cache.unallocated == 0


def test_a_request_that_goes_on_from_a_reply_reads_only_what_is_new(llama, monkeypatch):
    engine, read, forward = ModelEngine(llama.network, 4), [], cpu.CpuRunner._forward
    engine.add(first := sequence((3, 4), 0, 200))
    while not engine.step():
        pass
    monkeypatch.setattr(cpu.CpuRunner, "_forward", lambda s, p: read.append(len(p[0][1])) or forward(s, p))
    engine.add(probe := sequence((3, 4, *first.ids[:150], 7), 0, 1))
    assert engine.step() == [probe] and read == [153 % PAGE]
    assert probe.logprobs[0] == pytest.approx(
        llama.logprobs(probe.prompt, probe.ids)[0, probe.ids[0]].item(), abs=2e-4
    )


def test_a_sequence_drafts_from_its_own_repeats_and_a_loop_ends_at_the_same_length(llama, path):
    def looping():
        (each := sequence((3, 4), 0, 999)).loops = lambda ids: True
        return each

    sample(llama.network, [plain := looping()], Sampling(0), ())
    path("threads")
    steps = sample(llama.network, [drafted := looping()], Sampling(0), ())
    assert drafted.ids == plain.ids and len(plain.ids) == 128 and steps < 110
