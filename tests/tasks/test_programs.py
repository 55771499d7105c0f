import pytest
from conftest import judge

from tersely.core.records import Problem
from tersely.tasks import load_task, programs
from tersely.tasks.programs import run_program


def block(code):
    return f"Here it is:\n```python\n{code}\n```\nIt prints\n```\n99\n```"


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("print(6 * 7)", "42"),
        ("x = 6 * 7\nx", "42"),
        ("print('working')\nprint(sum(n * n for n in range(4)))", "14"),
        ("import math\ndef f(n):\n    return math.factorial(n)\nprint(f(20))", "2432902008176640000"),
        ("import time\ntime.sleep(1000)\nprint(1)", "1"),
    ],
)
def test_the_answer_is_what_a_program_prints(code, answer):
    assert run_program(block(code)) == (answer, "")
    assert run_program(block(code).replace("\n", "\r\n")) == (answer, "")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("print(1 / 0)", "ZeroDivisionError"),
        ("print(1", "EOF"),
        ("x = 1", "printed nothing"),
        ("print(1)\nprint(y)", "NameError"),
        ("while True: pass", "time"),
        ("x = [0] * 10**9\nprint(len(x))", "MemoryError"),
        ("while True: print('x' * 1000)", "MemoryError"),
        ("def f(): return f()\nf()", "RecursionError"),
        ("a = []\nfor _ in range(60): a = [a, a]\na", ""),
        ("import socket", "ModuleNotFoundError"),
        ("import subprocess", "ModuleNotFoundError"),
        ("print(1)\0", ""),
    ],
)
def test_a_program_that_fails_or_passes_a_limit_has_no_answer(code, error, monkeypatch):
    monkeypatch.setattr(programs, "SECONDS", 0.2)
    outcome = run_program(block(code))
    assert not outcome.answer and outcome.error and error.lower() in outcome.error.lower()
    assert run_program(block(f"print({len(code)})")).answer == str(len(code))


def test_a_program_has_no_files_or_environment(tmp_path, monkeypatch):
    (own := tmp_path / "own.txt").write_text("canary")
    monkeypatch.setenv("OWN", "canary")
    for code in (
        f"print(open({str(own)!r}).read())",
        f"open({str(own)!r}, 'w').write('gone')",
        f"from pathlib import Path\nprint(Path({str(own)!r}).read_text())",
        "import os\nprint(os.getenv('OWN'))",
    ):
        assert "canary" not in "".join(run_program(block(code)))
    assert own.read_text() == "canary"


def test_only_a_program_task_runs_a_response():
    problem, response = Problem("6 times 7?", "42"), block("print(6 * 7)")
    assert judge(load_task("math"), problem, response).extracted == "99"
    running = load_task("math:program=true")
    assert judge(running, problem, response).status == "correct"
    assert judge(running, problem, "Answer: 42").status == "no_answer"
    assert judge(running, problem, f"<think>{block('print(1)')}</think>{response}").status == "correct"
