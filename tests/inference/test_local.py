import asyncio
import os
import random

import pytest
import torch
from twins import ask, generate

from tersely.core.concurrency import together, wait_for
from tersely.core.trajectory import Turn
from tersely.inference.backends.cpu.runner import CpuRunner
from tersely.inference.cache import CallCache
from tersely.inference.local import LocalSampler
from tersely.models.local import LocalModel
from tersely.models.lora import add_adapter
from tersely.models.sources import locate

SUM = "Sum 1 : 2 + 3"
VLLM = pytest.param(
    "vllm",
    marks=[pytest.mark.gpu, pytest.mark.skipif("TERSELY_VLLM_PYTHON" not in os.environ, reason="needs vLLM")],
)


@pytest.fixture
def model(rambler):
    return LocalModel.load(locate(rambler))


@pytest.mark.parametrize("backend", ["local", "transformers"])
def test_calls_that_come_and_go_match_those_made_alone(model, backend):
    """They mix temperatures, and begin alike for various lengths, so most are read from the prefix cache."""
    rng, sampler = random.Random(0), LocalSampler(model, backend)
    requests = [
        ask(
            f"{SUM} " * rng.randint(1, 9), seed, max_tokens=20, temperature=rng.choice([0, 0.7, 1.5])
        )._replace(prefill="hm" + " wait" * rng.randint(0, 20))
        for seed in range(40)
    ]

    async def in_turn(own):
        return [await sampler.generate(request) for request in own]

    replies = wait_for(together(in_turn(requests[start : start + 5]) for start in range(0, 40, 5)))
    for request, reply in zip(requests, (each for own in replies for each in own), strict=True):
        (alone,) = generate(LocalSampler(model), [request])
        assert (reply.response, reply.tokens.ids) == (alone.response, alone.tokens.ids)
        assert reply.mean_logprob == pytest.approx(alone.mean_logprob, abs=1e-3)


def test_a_shared_beginning_is_read_once(model, monkeypatch):
    read, plain = [], CpuRunner._forward
    monkeypatch.setattr(
        CpuRunner, "_forward", lambda s, pieces: read.extend(len(p[1]) for p in pieces) or plain(s, pieces)
    )
    replies = generate(LocalSampler(model), [ask(f"{SUM} " * 30 + str(n), max_tokens=1) for n in range(10)])
    assert 0 < sum(read) < 2 * replies[0].usage.prompt_tokens


@pytest.mark.parametrize("backend", ["local", VLLM])
def test_stop_callbacks_choices_and_cancelling(model, backend):
    sampler, seen, choices = LocalSampler(model, backend), [], ("so 1\n", "so 2\n", "no\n")
    (reply,) = generate(sampler, [ask(SUM, stop_callback=lambda piece: seen.append(piece) or len(seen) == 2)])
    assert (reply.response, reply.written, reply.finish_reason) == ("".join(seen), 2, "interrupted")

    requests = [
        ask(SUM, seed, max_tokens=9, temperature=2 + 28 * (backend == "local"), choices=choices)
        for seed in range(60)
    ]
    assert (
        {choices[0], choices[1]} <= {reply.response for reply in generate(sampler, requests)} <= set(choices)
    )

    async def leave():
        noise = ask(
            SUM, 1, temperature=2, stop_callback=lambda piece: seen.append(piece) or not leaving.cancel()
        )
        leaving = asyncio.create_task(sampler.generate(noise))
        reply = await sampler.generate(ask(SUM, max_tokens=60, temperature=1))
        await sampler.loop
        return reply

    assert wait_for(leave()).finished and len(seen) <= 2 + 2 and not sampler.calls


@pytest.mark.parametrize("lora", [0, 4])
@pytest.mark.parametrize("backend", ["local", VLLM])
def test_it_samples_from_the_weights_that_were_last_synced(rambler, backend, lora):
    model = LocalModel.load(locate(rambler), lora=lora)
    if lora:
        add_adapter(model.network, lora, seed=0)
    sampler, seen = LocalSampler(model, backend, training=True, apart=True), []
    requests = [ask(f"Sum {n} : 2 + 3", temperature=0, max_tokens=3) for n in range(3)]
    for _ in range(2):
        sampler.sync_weights()
        ours, plain = (generate(each, requests) for each in (sampler, LocalSampler(model, "transformers")))
        assert [each.tokens.ids for each in ours] == [each.tokens.ids for each in plain]
        assert [each.mean_logprob for each in ours] == pytest.approx(
            [each.mean_logprob for each in plain], abs=0.05 if torch.cuda.is_available() else 1e-3
        )
        seen.append(ours[0].mean_logprob)
        for weight in (weight for weight in model.network.parameters() if weight.requires_grad):
            weight.data = weight.data + 0.5 * (weight.data == 0) if lora else 0.9 * weight.data
    assert abs(seen[0] - seen[1]) > 0.01


def test_a_later_turn_goes_on_from_the_sampled_ids(model, tmp_path):
    """This template would drop the thinking, and at this temperature the text would encode to other ids."""
    request, sampler = ask(SUM, temperature=2, max_tokens=13), LocalSampler(model)
    firsts = generate(sampler, [request._replace(seed=seed) for seed in range(12)])
    seconds = generate(sampler, [request.followed(first, "Sure?") for first in firsts])
    assert {first.finished for first in firsts} == {True, False}
    for first, second in zip(firsts, seconds, strict=True):
        whole, ended = second.tokens, "<turn>" * (not first.finished)
        assert whole.prompt_ids == first.tokens.prompt_ids and whole.ids[: first.written] == first.tokens.ids
        given = [token for token, learnt in zip(whole.ids, whole.loss_mask, strict=True) if not learnt]
        assert model.renderer.decode(given) == f"{ended}Sure?<turn><think>\n"
        assert whole.loss_mask.count(1) == first.written + second.written == len(whole.logprobs) - len(given)

    generate(CallCache(sampler, tmp_path / "calls.jsonl"), [request])
    (stored,) = generate(CallCache(sampler, tmp_path / "calls.jsonl"), [request])
    assert (
        model.encode_prompt(request.followed(stored, "Sure?").chat) == seconds[0].turns[-1].tokens.prompt_ids
    )


def test_a_model_that_was_taught_earlier_turns_as_text_still_gets_them_so(model):
    (first,) = generate(LocalSampler(model), [request := ask(SUM)])
    model.update_metadata(rerenders=True)
    as_text = (*request.chat, Turn.of("assistant", first.turns[-1].text.strip()), Turn.of("user", "Sure?"))
    assert model.encode_prompt(request.followed(first, "Sure?").chat) == model.encode_prompt(as_text)
