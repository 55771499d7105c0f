import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx2
import openai
import pytest
from mocks import Status, script, serving

import tersely
from tersely.server.fields import Fields


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(serving(*args, **options))


@pytest.fixture(scope="module")
def local(rambler):
    with serving(rambler) as client:
        yield client


def ask(client, text="Sum 7 : 2 + 3", **options):
    return client.chat.completions.create(
        model="any", messages=[{"role": "user", "content": text}], **options
    )


def joined(chunks, field):
    return "".join(getattr(choice.delta, field, None) or "" for chunk in chunks for choice in chunk.choices)


def test_fifty_clients_each_get_what_they_would_alone(local, rambler):
    def one(seed):
        options = {
            "text": f"Sum {seed} : 1 + {1 + seed % 3}",
            "seed": seed,
            "temperature": 0.5 + seed % 3 / 4,
        }
        whole = ask(local, **options)
        chunks = list(ask(local, stream=True, stream_options={"include_usage": True}, **options))
        message = whole.choices[0].message
        assert (joined(chunks, "reasoning_content"), joined(chunks, "content")) == (
            message.reasoning_content,
            message.content,
        )
        assert (
            chunks[-1].usage == whole.usage
            and len(chunks) > 3
            and chunks[0].choices[0].delta.role == "assistant"
        )
        return options, whole

    with ThreadPoolExecutor(50) as clients:
        answers = list(clients.map(one, range(50)))
    for options, whole in answers[::10]:
        alone = tersely.solve(rambler, options.pop("text"), **options)
        assert alone.response.endswith(whole.choices[0].message.content)
        assert (whole.usage.completion_tokens, whole.usage.prompt_tokens) == (
            alone.tokens,
            alone.prompt_tokens,
        )


def test_models_choices_limits_and_stops(local):
    assert [model.id for model in local.models.list()] == [local.models.retrieve("run").id]
    several = ask(local, n=3, max_completion_tokens=2)
    assert [choice.finish_reason for choice in several.choices] == [
        "length"
    ] * 3 and several.usage.completion_tokens == 6
    assert ask(local, stop=": ", temperature=0).choices[0].message.content == "Answer"


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({"content": b"{"}, 400),
        ({"json": {"messages": []}}, 400),
        ({"json": {"messages": [{"role": "user", "content": "1"}], "tools": [{}]}}, 400),
        ({"json": {"messages": [{"role": "user", "content": "1 " * 600}], "stream": True}}, 400),
        ({"content": b" " * (2**20 + 1)}, 413),
        ({"content": iter([b" " * 2**19] * 3)}, 413),
        ({"json": {}, "headers": {"host": "example.com"}}, 403),
        ({"json": {}, "headers": {"origin": "https://example.com"}}, 403),
    ],
)
def test_bad_requests_get_an_error_object(local, request_, status):
    response = httpx2.post(f"{local.base_url}chat/completions", **request_)
    assert response.status_code == status and response.json()["error"]["message"]


def test_usage_covers_all_that_a_strategy_spent_upstream(serve, mock):
    upstream = mock(lambda body: {"reasoning": "add them", "content": "Answer: 4"})
    client = serve(upstream.url, "--strategy", "self-consistency:samples=5", key="open sesame")
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": "2 + 2"}]},
    ]
    reply = client.chat.completions.create(model="m", messages=messages)
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == ("Answer: 4", upstream.billed)
    assert len(upstream.bodies) == 5 and upstream.bodies[0]["messages"][0] == messages[0]
    assert joined(ask(client, stream=True), "content") == "Answer: 4" and "sesame" not in str(
        upstream.headers
    )
    with pytest.raises(openai.AuthenticationError):
        ask(client.with_options(api_key="wrong"))

    def broken(body):
        raise Status(500, "down")

    upstream.answer = broken
    with pytest.raises(openai.InternalServerError, match="down"):
        ask(client)


def test_work_stops_when_the_client_leaves(serve, mock):
    upstream = mock(script(" ".join(map(str, range(4000)))), pause=0.02)
    client = serve(upstream.url, "--strategy", "loop-cut")
    with ask(client, stream=True) as stream:
        next(stream)
    assert upstream.hung_up.wait(20)
    upstream.hung_up.clear()
    with pytest.raises(openai.APITimeoutError):
        ask(client, timeout=1)
    assert upstream.hung_up.wait(20)


def test_a_puzzle_model_can_be_evaluated_through_it(serve, tiny_run):
    model = tiny_run / "models/cot-sft"
    direct = tersely.eval(model, limit=20).results[0]
    task = tersely.eval(model, limit=1).task
    url = str(serve(model).base_url)
    served = tersely.eval(url, task=task, limit=20, temperature=direct.decoding.temperature).results[0]
    assert (served.accuracy, served.mean_tokens) == (direct.accuracy, direct.mean_tokens)


def test_another_address_needs_a_key(monkeypatch):
    monkeypatch.delenv("TERSELY_SERVE_KEY", raising=False)
    with pytest.raises(tersely.InputError, match="TERSELY_SERVE_KEY"):
        tersely.serve(Path("unused"), host="0.0.0.0")


def test_fields_do_not_depend_on_how_the_text_is_cut():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices(["<think>", "</think>", "a", " ", "\n", "<", "END", "EN"], k=8))
        found = []
        for pieces in ([text], list(text)):
            fields, sorted_ = Fields(["END"]), {"content": "", "reasoning_content": ""}
            for number, piece in enumerate(pieces, 1):
                for name, part in fields.add(piece, last=number == len(pieces)):
                    sorted_[name] += part
            found.append(sorted_)
        assert found[0] == found[1] and "END" not in found[0]["content"], text
