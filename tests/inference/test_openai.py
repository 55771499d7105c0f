import asyncio
import itertools
import json
import signal
import threading
import time
from pathlib import Path

import pytest
from mocks import Status, lead, script, start

import tersely
from tersely.core.errors import Stopped
from tersely.data.runs import Run
from tersely.inference.cache import REPLAYS

QUESTION = "What is 2 + 2?"
KEY = "sk-not-a-real-key"


@pytest.mark.parametrize("strategy", ["single", "loop-cut"], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("message", "response"),
    [
        ({"reasoning": "maybe 3", "content": "4"}, "<think>\nmaybe 3\n</think>\n\n4"),
        ({"reasoning_content": "maybe 3", "content": "4"}, "<think>\nmaybe 3\n</think>\n\n4"),
        ({"content": "<think>maybe 3</think>4"}, "<think>maybe 3</think>4"),
        ({"content": "maybe 3</think>4"}, "<think>\nmaybe 3</think>4"),
        ({"reasoning": None, "content": "4"}, "4"),
    ],
)
def test_reasoning_is_read_wherever_it_comes(mock, message, response, strategy):
    solution = tersely.solve(mock(lambda body: dict(message)).url, QUESTION, strategy=strategy)
    assert (solution.response, solution.answer, solution.estimated) == (response, "4", False)


def test_null_content_is_cut_off_or_no_answer(mock, questions):
    server = mock(lambda body: {"reasoning": "maybe it is 4", "content": None})
    assert tersely.solve(server.url, QUESTION, max_tokens=3).status == "truncated"
    assert tersely.solve(server.url, QUESTION).answer is None


def test_samples_have_seeds_of_their_own_and_are_paid_for_once(mock, questions):
    server = mock(lambda body: f"Answer: {body['seed']}")
    tersely.eval(
        server.url, data=questions, samples=3, strategy=["single", "self-consistency:samples=2"], out="a"
    )
    assert len({sample.response for sample in Run(Path("a")).samples("single")}) == 18
    assert len(server.bodies) == len({body["seed"] for body in server.bodies}) == 36
    assert not any("n" in body for body in server.bodies)


def like_openai(body):
    if "max_tokens" in body:
        raise Status(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if "temperature" in body:
        raise Status(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    if "continue_final_message" in body:
        raise Status(400, "Unknown parameter: 'continue_final_message'.")
    return "so " * 50


def test_the_limit_holds_under_either_name(mock, capsys):
    for server in (mock(script("so " * 50)), mock(like_openai, limit_field="max_completion_tokens")):
        solution = tersely.solve(server.url, QUESTION, max_tokens=7, temperature=0)
        assert (solution.tokens, solution.status) == (7, "truncated")
    assert "takes no temperature" in capsys.readouterr().err


@pytest.mark.parametrize("details", [None, {"reasoning_tokens": 0}, {"reasoning_tokens": 90}])
def test_hidden_reasoning_is_counted_once(mock, details):
    server = mock(usage={"completion_tokens": 100, "completion_tokens_details": details})
    assert tersely.solve(server.url, QUESTION).tokens == 100


@pytest.mark.parametrize("usage", [None, {"completion_tokens": 0}])
def test_an_unknown_count_is_a_labelled_estimate(mock, questions, usage):
    (result,) = tersely.eval(mock(usage=usage).url, data=questions).results
    assert result.estimated and result.mean_tokens > 0


@pytest.mark.parametrize("echoes", [False, True])
def test_a_cap_goes_on_from_the_reply_and_keeps_room_to_answer(mock, echoes):
    def answer(body):
        if not lead(body):
            return {"reasoning": "hm " * 100, "content": "4"}
        assert body["continue_final_message"] and body["add_generation_prompt"] is False
        return " 4\nand so on"

    solution = tersely.solve(
        mock(answer, echoes=echoes).url, QUESTION, strategy="cap:answer_tokens=7", max_tokens=10
    )
    assert solution.response == "<think>\nhm hm hm \n</think>\n\nFinal answer: 4" and solution.tokens <= 10


@pytest.mark.parametrize(
    ("quirks", "strategy", "message"),
    [
        (
            {"answer": like_openai, "limit_field": "max_completion_tokens"},
            "cap",
            "cap needs a model that goes on",
        ),
        ({"continues": False}, "tot-bfs", "tot-bfs needs a model that goes on"),
        ({}, "weighted", "weighted needs a model that gives log-probs"),
    ],
)
def test_what_a_server_cannot_run_is_refused_before_any_problem_is_sent(
    mock, questions, quirks, strategy, message
):
    server = mock(**quirks)
    with pytest.raises(tersely.InputError, match=message):
        tersely.eval(server.url, data=questions, strategy=["single", strategy])
    assert "Question" not in json.dumps(server.bodies)


def test_a_budget_that_was_ignored_is_an_error_and_not_a_result(mock, questions):
    with pytest.raises(Stopped, match="wrote 52 tokens where the budget was 5"):
        tersely.eval(mock(script("so " * 50 + "Answer: 4"), limit_field=None).url, data=questions, budget=5)


@pytest.mark.parametrize("code", [429, 500, 503, 0])
def test_a_passing_failure_is_retried(mock, code):
    calls = itertools.count()

    def answer(body):
        if next(calls) < 1:
            raise Status(code, "busy")
        return "4"

    assert tersely.solve(mock(answer).url, QUESTION).answer == "4"


def test_a_lasting_failure_is_an_error_that_a_second_run_mends(mock, questions):
    def answer(body):
        if "Question c" in body["messages"][0]["content"]:
            raise Status(500, "broken")
        return "Answer: 4"

    server = mock(answer)
    (result,) = tersely.eval(server.url, data=questions).results
    assert (result.accuracy, result.problems, result.errors, len(server.bodies)) == (1, 5, 1, 5 + 5)
    server.answer, server.bodies = lambda body: f"Answer: {4 + ('Question c' in str(body))}", []
    (result,) = tersely.eval(server.url, data=questions).results
    assert (result.accuracy, result.errors, len(server.bodies)) == (pytest.approx(5 / 6), 0, REPLAYS + 1)
    server.answer = script("Answer: 5")
    assert tersely.eval(server.url, data=questions).results[0].accuracy == 0  # a complete run is not reused


def test_the_spending_limit_holds_across_runs(mock, questions):
    server = mock(script("so " * 80 + "Answer: 4"))
    for _ in range(2):
        with pytest.raises(Stopped, match="raise --max-spend"):
            tersely.eval(server.url, data=questions, max_tokens=100, max_spend=450, out="run")
        assert 0 < server.billed <= 450
    assert (
        tersely.eval(server.url, data=questions, max_tokens=100, max_spend=2000, out="run")
        .results[0]
        .accuracy
        == 1
    )
    assert sum(body["max_tokens"] == 100 for body in server.bodies) == 6


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_evaluation_keeps_what_had_arrived(mock, questions, how):
    calls, stuck, release = itertools.count(), threading.Event(), threading.Event()

    def answer(body):
        if next(calls) == 4:
            stuck.set()
            release.wait(60)
        return "Answer: 4"

    server, journal = mock(answer), Path("run/calls.jsonl")
    command = ["eval", server.url, "--data", questions, "--concurrency", "1", "--out", "run"]
    with start(*command) as process:
        assert stuck.wait(60)
        while journal.read_text().count("\n") < 4:
            time.sleep(0.01)
        process.send_signal(how)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    release.set()
    journal.write_text(journal.read_text() + '\n{"key": "half a li')
    assert tersely.eval(server.url, data=questions, out="run").results[0].problems == 6
    assert len(server.bodies) == 5 + REPLAYS + 2


def test_calls_are_concurrent_up_to_the_limit(mock, questions):
    together, inside, most = threading.Barrier(4), set(), []

    def answer(body):
        inside.add(body["seed"])
        most.append(len(inside))
        together.wait(30)
        inside.remove(body["seed"])
        return "4"

    tersely.eval(mock(answer).url, data=questions, samples=2, concurrency=4)
    assert max(most) == 4


def test_a_key_goes_only_to_its_own_server(mock, monkeypatch):
    own, other = mock(), mock()
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"x-secret: {KEY}")
    monkeypatch.setenv("OPENAI_BASE_URL", own.url)
    for server in (own, other):
        tersely.solve(server.url, QUESTION)
    assert f"Bearer {KEY}" in own.headers[-1].values() and KEY not in json.dumps(other.headers)


def test_a_key_reaches_no_message_or_file(mock, questions, monkeypatch, capsys):
    def answer(body):
        if "Question c" in body["messages"][0]["content"]:
            raise Status(400, f"bad request with {KEY}")
        return "4"

    monkeypatch.setenv("MINE", KEY)
    tersely.eval((server := mock(answer)).url, data=questions, key_env="MINE", out="run")
    stored = "".join(path.read_text() for path in Path("run").rglob("*.*"))
    assert "bad request with [key]" in stored and KEY not in stored + capsys.readouterr().err
    assert all(f"Bearer {KEY}" in headers.values() for headers in server.headers)
    for url, name in (
        (server.url, KEY),
        (server.url.replace("//", f"//me:{KEY}@"), None),
        (f"{server.url}?k={KEY}", None),
    ):
        with pytest.raises(tersely.InputError) as refusal:
            tersely.solve(url, QUESTION, key_env=name)
        assert KEY not in str(refusal.value)


def test_mistakes_name_their_remedy(mock):
    def locked(body):
        raise Status(401, "no key")

    with pytest.raises(tersely.InputError, match="--key-env"):
        tersely.solve(mock(locked).url, QUESTION)
    with pytest.raises(tersely.InputError, match=r"--served-model.*a, b"):
        tersely.solve((server := mock(models=["a", "b"])).url, QUESTION)
    tersely.solve(server.url.removesuffix("/v1"), QUESTION, served_model="b")
    assert server.bodies[0]["model"] == "b"


def test_it_works_inside_a_running_event_loop(mock):
    async def notebook():
        return tersely.solve(mock().url, QUESTION).answer

    assert asyncio.run(notebook()) == "4"


def test_a_server_needs_no_torch(mock, cli, questions):
    blocked = "import sys; sys.modules.update(torch=None, transformers=None, numba=None, tokenizers=None)"
    done = cli("eval", mock().url, "--data", questions, "--strategy", "adaptive", "--json", prelude=blocked)
    assert json.loads(done.stdout)["results"][0]["accuracy"] == 1
