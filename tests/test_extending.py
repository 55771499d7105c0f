"""A task, a reward, a strategy, a stage kind and a log format: each is one file and one registry line."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import tersely
from tersely.data.logs import READERS
from tersely.data.runs import Run
from tersely.rewards.length import LENGTH_REWARDS
from tersely.strategies import STRATEGIES
from tersely.tasks import TASKS
from tersely.training.methods import STAGES

SIZES = "max_tokens = 40\ntemperatures = [1.0]\nproblems = { train = 50, validation = 2, test = 4 }\n"


def module(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / f"extensions/{name}.py")))


def test_a_task(monkeypatch, mock):
    monkeypatch.setitem(TASKS, "doubling", (module("task").Doubling, {}))
    traces = tersely.traces("doubling", count=3, style="dfs")
    assert [each.status for each in traces] == ["correct"] * 3
    reply = mock(lambda body: "Answer: double add").url
    assert [tersely.solve(reply, f"3 -> {n}", task="doubling").status for n in (7, 8)] == ["correct", "wrong"]


def test_a_reward(monkeypatch, tiny_run):
    monkeypatch.setitem(LENGTH_REWARDS, "per-token", module("reward").per_token)
    Path("r.toml").write_text(SIZES + "stages.a = { kind = 'rl', updates = 1, length_reward = 'per-token' }")
    tersely.train("r.toml", model=tiny_run, out="run")
    (row,) = Run(Path("run")).metrics()
    assert abs(row["score"] - (row["accuracy"] - 0.01 * row["tokens"])) < 1e-6


def test_a_strategy(monkeypatch, mock):
    monkeypatch.setitem(STRATEGIES, "shortest", module("strategy").Shortest)
    server = mock(lambda body: "so " * (body["seed"] % 50) + "Answer: 4")
    solution = tersely.solve(server.url, "2 + 2?", strategy="shortest:samples=5")
    assert solution.response.count("so") == min(body["seed"] % 50 for body in server.bodies)
    assert len(server.bodies) == 5


def test_a_stage_kind(monkeypatch, tiny_run):
    monkeypatch.setitem(STAGES, "all-correct", module("stage").AllCorrectStage)
    Path("r.toml").write_text(
        SIZES + "stages.a = { kind = 'all-correct', updates = 2, most = 3, warmup = 0 }"
    )
    summary = tersely.train("r.toml", model=tiny_run / "models/cot-sft", out="run")
    assert summary.stages[0].supervised_tokens and Run(Path("run")).config()["stages"]["a"]["most"] == 3
    assert tersely.train("run/config.toml", out="run") == summary


def test_a_log_format(monkeypatch):
    monkeypatch.setitem(READERS, "Acme", module("log_format"))
    record = {"acme": 1, "in": "2 + 2?", "scratchpad": "So it is 4. Let me see again.", "out": "4", "want": 4}
    found = tersely.audit([record | {"billed": 70}])
    assert (found.accuracy, found.tokens) == (1, 70) and found.wasted_share > 0.3
