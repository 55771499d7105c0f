"""A stored result is never passed off as a current one, and nothing of the user's is overwritten."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import sums, write_rows
from mocks import Status, script
from safetensors.torch import load_file, save_file

import tersely
from tersely.data.runs import Run
from tersely.tasks import load_task

BRIEF = """
max_tokens = 64
temperatures = [1.0]
problems = { validation = 4, test = 4 }
stages.a = { kind = "star", updates = 1, batch = 2, checks = 0 }
"""


def test_changed_starting_weights_make_another_run(rambler, sums_file):
    Path("brief.toml").write_text(BRIEF)
    folder = shutil.copytree(Run(rambler).model_path("sft"), "model")
    for out in (None, "run"):
        tersely.train("brief.toml", model=folder, data=sums_file, out=out)
    weights = load_file("model/model.safetensors")
    save_file({name: 0.9 * weight for name, weight in weights.items()}, "model/model.safetensors")
    with pytest.raises(tersely.InputError, match="the starting model has changed since"):
        tersely.train("brief.toml", model=folder, data=sums_file, out="run")
    tersely.train("brief.toml", model=folder, data=sums_file)
    assert len(list(Path("runs").iterdir())) == 2


def test_a_changed_task_file_is_graded_afresh(mock, questions):
    url, task = mock().url, "own.py:Own"

    def accuracy(verdict, **options):
        source = "from tersely.tasks import Question\nclass Own(Question):\n"
        Path("own.py").write_text(f"{source}    def matches(self, *_): return {verdict}\n")
        return tersely.eval(url, data=questions, task=task, **options).results[0].accuracy

    assert (accuracy(True, out="run"), accuracy(False)) == (1, 0)
    with pytest.raises(tersely.InputError, match=r"own\.py has changed since"):
        accuracy(False, out="run")


def test_calls_to_a_swapped_model_are_not_blended(mock, questions, capsys):
    def partly(body):
        if "Question f" in body["messages"][0]["content"]:
            raise Status(400, "not now")
        return "Answer: 4"

    server = mock(partly)
    for out in (None, "run", "run"):
        assert tersely.eval(server.url, data=questions, out=out).results[0].errors == 1
    assert "reusing 5 calls" in capsys.readouterr().err
    server.answer = script("Answer: 5")
    with pytest.raises(tersely.InputError, match="not the one that made the calls"):
        tersely.eval(server.url, data=questions, out="run")
    assert tersely.eval(server.url, data=questions).results[0].accuracy == 0


def test_a_model_is_not_tested_on_its_own_training_problems(rambler, sums_file, tmp_path):
    summary, task = tersely.eval(rambler, data=sums_file, task="exact", out="run"), load_task("math")
    tested = [task.read_problem(sample.problem) for sample in Run(Path("run")).samples("single")]
    assert {task.split(problem) for problem in tested} == {"test"} and summary.left_out == 700 - len(tested)


def test_splits_do_not_depend_on_the_tasks_name():
    splits = [
        [task.split(task.read_problem(text, "A")) for text, *_ in sums(200)]
        for task in map(load_task, ("math", "exact", "choice"))
    ]
    assert splits[0] == splits[1] == splits[2] and len(set(splits[0])) == 3


def test_a_test_file_is_tested_whole_and_kept_out_of_training(rambler, sums_file, tmp_path, capsys):
    Path("brief.toml").write_text(BRIEF)
    rows = list(map(json.loads, sums_file.read_text().splitlines()[:20]))
    test = write_rows(tmp_path / "test.jsonl", rows)
    summary = tersely.train(
        "brief.toml", model=rambler.parent / "blank", data=sums_file, test=test, out="run"
    )
    assert [sample.problem for sample in Run(Path("run")).samples("a")] == [row["question"] for row in rows]
    assert summary.verdict and "its gold answer: " in capsys.readouterr().err
    assert tersely.eval("run", data=test).left_out == 0


def test_a_report_replaces_only_a_report(tiny_run):
    (notes := Path("notes.html")).write_text("mine")
    with pytest.raises(tersely.InputError, match="--out"):
        tersely.report(tiny_run, out=notes)
    assert notes.read_text() == "mine"
    assert tersely.report(tiny_run, out="page.html") == tersely.report(tiny_run, out="page.html")


def test_a_table_in_memory_trains_evaluates_and_exports_as_its_file_does(rambler, sums_file):
    Path("brief.toml").write_text(BRIEF)
    rows = list(map(json.loads, sums_file.read_text().splitlines()))
    tables = (rows, sums_file)
    trained = [tersely.train("brief.toml", model=rambler, data=each).results for each in tables]
    evaluated = [tersely.eval(rambler, data=each, limit=5).results[0].mean_tokens for each in tables]
    exported = [
        tersely.export("trl", data=each, out=f"{at}") / "test.parquet" for at, each in enumerate(tables)
    ]
    assert trained[0] == trained[1] and evaluated[0] == evaluated[1]
    assert exported[0].read_bytes() == exported[1].read_bytes()
