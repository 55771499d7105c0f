import asyncio
import random

import pytest

from tersely.core.concurrency import together, wait_for
from tersely.core.decoding import Decoding
from tersely.models import sampler
from tersely.models.base import Request
from tersely.models.cpu.decoder import CpuDecoder
from tersely.models.engine import Engine
from tersely.models.local import LocalModel
from tersely.models.sources import locate


@pytest.fixture(scope="module")
def model(rambler):
    return LocalModel.load(locate(rambler))


@pytest.mark.parametrize("kernels", [True, False])
def test_calls_that_come_and_go_match_plain_sampling(model, kernels, monkeypatch):
    """They mix temperatures, and begin alike for various lengths, so most are read from the prefix cache."""
    monkeypatch.setattr(sampler, "runs_natively", lambda network: kernels)
    rng, engine = random.Random(0), Engine(model)
    requests = [
        Request(
            "Sum 1 : 2 + 3 " * rng.randint(1, 9), seed, None, 20, "hm" + " wait" * rng.randint(0, 20)
        )._replace(temperature=rng.choice([0, 0.7, 1.5]))
        for seed in range(40)
    ]

    async def in_turn(own):
        return [await engine.complete(request) for request in own]

    replies = wait_for(together(in_turn(requests[start : start + 5]) for start in range(0, 40, 5)))
    for request, reply in zip(requests, (each for own in replies for each in own), strict=True):
        (plain,) = model.generate([request], Decoding(temperature=request.temperature, max_tokens=20))
        assert (reply.text, reply.tokens) == (plain.text.removesuffix("\ufffd"), len(plain.ids))
        assert reply.confidence == pytest.approx(sum(plain.logprobs) / len(plain.ids), abs=1e-3)


def test_a_shared_beginning_is_read_once(model, monkeypatch):
    read, plain, engine = [], CpuDecoder._forward, Engine(model)
    monkeypatch.setattr(
        CpuDecoder, "_forward", lambda s, c, ids, at: read.extend(map(len, ids)) or plain(s, c, ids, at)
    )
    requests = [Request("Sum 1 : 2 + 3 " * 30 + str(number), 0, max_tokens=1) for number in range(10)]
    replies = wait_for(together(map(engine.complete, requests)))
    assert sum(read) < 2 * replies[0].prompt_tokens


def test_a_watcher_sees_the_text_and_can_cut_it(model):
    seen = []
    request = Request(
        "Sum 1 : 2 + 3", 0, max_tokens=30, watch=lambda piece: seen.append(piece) or len(seen) == 2
    )
    reply = wait_for(Engine(model).complete(request))
    assert (reply.text, reply.tokens, reply.finish_reason) == ("".join(seen), 2, "cut")


def test_options_are_the_only_replies(model):
    options, engine = ("so 1\n", "so 2\n", "no\n"), Engine(model)
    requests = [
        Request("Sum 1 : 2 + 3", seed, max_tokens=9, temperature=30, options=options) for seed in range(60)
    ]
    assert {reply.text for reply in wait_for(together(map(engine.complete, requests)))} == set(options)


def test_a_cancelled_call_stops_and_spares_the_others(model):
    engine, seen = Engine(model), []

    async def run():
        noise = Request("Sum 1 : 2 + 3", 1, max_tokens=400, temperature=100)
        leaving = asyncio.create_task(
            engine.complete(noise._replace(watch=lambda piece: seen.append(piece) or not leaving.cancel()))
        )
        reply = await engine.complete(Request("Sum 1 : 2 + 3", 0, max_tokens=60, temperature=1))
        await engine.pump
        return reply

    assert wait_for(run()).finished and len(seen) <= 2 and not engine.calls
