"""Programs, latent steps and self-correction, each learned by a tiny model through its built-in recipe."""

import json
from pathlib import Path
from statistics import fmean

import pytest
from conftest import judge, sums, write_rows

import tersely
from tersely.core.records import THOUGHT
from tersely.data.runs import Run
from tersely.inference.local import LocalSampler
from tersely.models.local import LocalModel
from tersely.tasks import draw_problems, load_task
from tersely.tasks.envs import FAILED, PASSED, correction
from tersely.training.context import StageContext
from tersely.training.methods import correction as correcting
from tersely.training.methods import two_attempt
from tersely.training.methods.correction import CorrectionStage
from tersely.training.methods.latent import without_steps

PROBLEMS = {"problems": {"train": 400, "validation": 20, "test": 60}}


def staged(**stages):
    return {f"stages.{name.replace('_', '-')}.{k}": v for name, own in stages.items() for k, v in own.items()}


@pytest.mark.parametrize(
    ("response", "lines", "left"),
    [
        ("a\nb\nAnswer: 3", 0, "a\nb\nAnswer: 3"),
        ("a\n\nb\nAnswer: 3\n", 1, "b\nAnswer: 3\n"),
        ("a\nb\nAnswer: 3", 9, "Answer: 3"),
        ("Answer: 3", 2, "Answer: 3"),
        ("<think>\na\nb\n</think>\nSo\nAnswer: 3", 1, "<think>\nb\n</think>\nSo\nAnswer: 3"),
        ("<think>a\nb</think>So\nAnswer: 3", 9, "<think></think>So\nAnswer: 3"),
    ],
)
def test_only_reasoning_is_hidden(response, lines, left):
    assert without_steps(response, lines) == left


def test_hidden_steps_are_not_written_and_thoughts_are_paid_for(tiny_run):
    stage = {"hide": 1, "updates": 200, "batch": 32, "scratch_rate": 0.01}
    pairs = {"task.numbers": 2, "task.high": 25, "task.target_high": 60}
    changes = staged(internalised=stage, coconut=stage | {"thoughts": 2}) | PROBLEMS | pairs
    base, silent, thinking = tersely.train("latent", model=tiny_run / "models/cot-sft", set=changes).results
    assert min(silent.accuracy, thinking.accuracy) > 0.6 and silent.mean_tokens < base.mean_tokens
    assert thinking.mean_tokens == pytest.approx(silent.mean_tokens + 2, abs=0.5)
    assert thinking.mean_steps == pytest.approx(silent.mean_steps + 2, abs=0.5)
    run = next(Path("runs").iterdir())
    assert all(sample.response.startswith("Answer:") for sample in Run(run).samples("internalised"))
    assert all(sample.response.count(THOUGHT) == 2 for sample in Run(run).samples("coconut"))
    assert tersely.eval(run, limit=60).results[0].accuracy == thinking.accuracy
    with pytest.raises(tersely.InputError, match="thoughts are not text"):
        tersely.solve(run, "2 3 -> 6", strategy="beam")
    with pytest.raises(tersely.InputError, match="start from one without"):
        tersely.train("self-correct", model=run, set=PROBLEMS)


def test_a_pretrained_model_learns_to_think_from_a_file(rambler, sums_file):
    stage = {"file": str(rambler.parent / "traces.jsonl"), "updates": 20, "batch": 8, "learning_rate": 1e-3}
    changes = staged(internalised=stage, coconut=stage) | PROBLEMS | {"lora": 4}
    base, silent, thinking = tersely.train("latent", model=rambler, data=sums_file, set=changes).results
    assert max(silent.mean_tokens, thinking.mean_tokens - 4) < base.mean_tokens and thinking.accuracy > 0.5


def test_mending_pays_more_than_keeping_and_spoiling_costs():
    assert [two_attempt.shaped(*pair, 10) for pair in [(0, 1), (1, 1), (0, 0), (1, 0)]] == [11, 1, 0, -10]


def test_a_correction_passes_right_attempts_and_mends_wrong_ones(tiny_run, monkeypatch):
    model, taught = LocalModel.load(tiny_run / "models/cot-sft"), []
    stage, task = CorrectionStage(kind="correction", temperature=0.5), load_task(model.metadata.task)
    model.add_words(stage.words)
    context = StageContext("s", LocalSampler(model), task, draw_problems(task, "train", 50), "seed")
    monkeypatch.setattr(correcting, "sft_loss", lambda context, lessons: taught.extend(lessons) or {})
    next(stage.trainer(context).train_step(0))
    kinds = set()
    for lesson in taught:
        problem, *turns = model.renderer.decode(lesson.prompt_ids).replace("<end>", "").strip().split("\n")
        first, second = "\n".join(turns[:-1]).strip(), model.renderer.decode(lesson.ids[:-1])
        right = judge(task, task.read_problem(problem), first).status == "correct"
        assert (second == PASSED) == right and second.startswith(FAILED) == bool(first and not right)
        assert right or judge(task, task.read_problem(problem), correction(second)).status == "correct"
        kinds.add((bool(first), right))
    assert len(kinds) == 3


def test_two_attempt_rl_teaches_the_second_attempt_to_mend_the_first(tiny_run):
    rl = {"batch": 16, "samples": 8, "temperature": 0.8, "scratch_rate": 0.003}
    imitation = {"updates": 8, "batch": 16, "temperature": 0.8, "lesson_steps": 4, "scratch_rate": 0.006}
    changes = staged(corrections=imitation, second_attempts=rl | {"updates": 30}, score=rl | {"updates": 10})
    changes |= {"problems": {"train": 24, "validation": 20, "test": 60}, "stages.second-attempts.hold": 100}
    base, _, result = tersely.train(
        "self-correct", model=tiny_run / "models/cot-sft", set=changes, out="run"
    ).results
    rows = [row for row in Run(Path("run")).metrics() if "wrong_to_right" in row]
    gains = [row["wrong_to_right"] - row["right_to_wrong"] for row in rows]
    assert fmean(gains[25:30]) > max(0, fmean(gains[:5])) + 0.1
    assert rows[-1]["accuracy"] > rows[0]["accuracy"] + 0.2 and max(row["sampler_gap"] for row in rows) < 1e-4

    first = fmean(sample.first_correct for sample in Run(Path("run")).samples("score"))
    assert result.accuracy == pytest.approx(first + result.wrong_to_right - result.right_to_wrong)
    assert base.wrong_to_right is None
    assert tersely.eval("run", limit=60).results[0].wrong_to_right == result.wrong_to_right


def test_a_thinking_model_is_corrected_with_its_own_solutions(rambler, sums_file):
    stage = {"updates": 2, "batch": 8, "temperature": 1.5, "checks": 0}
    changes = staged(corrections=stage, second_attempts=stage, score=stage) | PROBLEMS
    summary = tersely.train("self-correct", model=rambler, data=sums_file, set=changes, max_tokens=40)
    assert summary.stages[0].supervised_tokens and summary.results[-1].wrong_to_right is not None
    with pytest.raises(tersely.InputError, match="lower max_tokens"):
        tersely.train("self-correct", model=rambler, data=sums_file, set=changes, max_tokens=500)


@pytest.fixture(scope="module")
def coder(rambler, sums_file, tmp_path_factory):
    """It writes a broken program more often than a sound one."""
    tmp_path = tmp_path_factory.mktemp("coder")
    rows = [
        {"problem": text, "response": f"</think>```\nprint({a}+{b}{'/0' * (number % 3 > 0)})\n```"}
        for number, (text, a, b) in enumerate(sums(700))
    ]
    for row in rows:
        row["problem"] += "\n" + load_task("math:program=true").instructions()
    (tmp_path / "imitate.toml").write_text(
        "max_tokens = 32\nproblems = { validation = 2, test = 2 }\n[stages.sft]\nkind = 'sft'\nchecks = 0\n"
        f"file = {json.dumps(str(write_rows(tmp_path / 'programs.jsonl', rows)))}\n"
        "updates = 150\nbatch = 8\nlearning_rate = 4e-3"
    )
    tersely.train(tmp_path / "imitate.toml", model=rambler, data=sums_file, out=tmp_path / "run")
    return tmp_path / "run"


def test_rl_trains_whole_episodes_of_program_repair(coder, sums_file):
    Path("repair.toml").write_text(
        "max_tokens = 24\ntemperatures = [1.0]\nproblems = { validation = 2, test = 40 }\n"
        "[stages.rl]\nkind = 'rl'\nenv = 'program'\nturns = 2\n"
        "updates = 25\nbatch = 12\nlearning_rate = 5e-4\nchecks = 0"
    )
    tersely.train("repair.toml", model=coder, data=sums_file, out="run")
    rows = Run(Path("run")).metrics()
    assert "That failed: ZeroDivisionError" in Path("run/rollouts/rl.jsonl").read_text()
    # The trainer reads both turns as they were sampled.
    assert max(row["sampler_gap"] for row in rows if row["signal"]) < 1e-3
    assert fmean(row["score"] for row in rows[-5:]) > fmean(row["score"] for row in rows[:5]) + 0.2
    assert tersely.eval("run", data=sums_file, limit=2).results[0].strategy == "program"


def test_training_on_programs_keeps_those_that_run(coder, sums_file):
    changes = staged(programs={"updates": 8, "learning_rate": 1e-3}) | PROBLEMS
    base, trained = tersely.train(
        "program", model=coder, data=sums_file, set=changes, max_tokens=32, out="run"
    ).results
    assert trained.accuracy > base.accuracy + 0.3
    solution = tersely.solve("run", "Sum 3 : 1 + 2")
    assert solution.answer and solution.response.endswith(f"```\nAnswer: {solution.answer}")
