"""Our own parsers on damaged text: each gives a result or an InputError. Input past a limit is refused."""

import random
from contextlib import suppress

import pytest
from conftest import judge, write_rows

import tersely
from tersely import InputError
from tersely.strategies import load_strategy
from tersely.tasks import draw_problems, load_task
from tersely.tasks.puzzles.drafts import Drafter
from tersely.tasks.puzzles.forms import write
from tersely.tasks.puzzles.styles import Style

JUNK = [
    *"()[]{}|:=.,*-%$\\\"'\n\t\0 ²٣½İß\ud800",
    *[
        r"\frac{",
        r"\boxed{",
        r"Answer:",
        r"<answer>",
        r"</answer>",
        r"<think>",
        r"</think>",
        r"->",
        r"/0",
        r"**",
        r"1e9",
        r"####",
        r"```",
        r"<|latent|>",
        r"nan",
    ],
    *["restart ", "back ", "State:", "Next state:", "\r\n", "table", "(on a b)", "(:goal", "letter 99 to z"],
    "9" * 5_000,
    "[" * 5_000,
]
PDDL = "(define (problem p) (:objects a b) (:init (handempty) (ontable a) (on b a)) (:goal (and (on a b))))"


def damage(text, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", rng.choice(JUNK), text[-at:]]) + text[at + rng.choice([0, 1, 6]) :]
    return text


@pytest.mark.parametrize("spec", ["game-of-x", "n-puzzle", "word-ladder", "blocksworld:blocks=4"])
def test_damaged_problems_traces_and_answers(spec):
    task, rng = load_task(spec), random.Random(0)
    for problem in draw_problems(task, "train", 3):
        actions = Style(length=8).explore(task, problem, rng)
        sound = {form: write(task, problem, actions, form).text for form in ("paper", "compact")}
        answer = f"Answer: {task.plain_answer(problem, task.solve(problem, rng))}"
        for _ in range(150):
            form = rng.choice(list(sound))
            text = damage(rng.choice([sound[form], answer]), rng)
            verdict = judge(task, problem, text)
            if verdict.status == "correct":
                task.check(problem, verdict.extracted)
            assert isinstance(task.claimed_answer(problem, text) + Drafter(task, problem, form)(text), str)
            with suppress(InputError):
                read = task.read_problem(damage(rng.choice([task.write_problem(problem), PDDL]), rng))
                assert task.read_problem(task.write_problem(read)) == read


@pytest.mark.parametrize(
    ("load", "spec"), [(load_task, "game-of-x:numbers=5,high=9"), (load_strategy, "retry:attempts=4")]
)
def test_damaged_settings(load, spec):
    rng, refused = random.Random(0), 0
    for _ in range(500):
        try:
            load(damage(spec, rng))
        except InputError:
            refused += 1
    assert 400 < refused < 500


@pytest.mark.parametrize(
    ("task", "problem", "message"),
    [
        ("game-of-x", "1 " * 21 + "-> 21", "1 to 20 numbers"),
        ("game-of-x", "1000000001 1 -> 5", "1,000,000,000"),
        ("game-of-x", "1 1 -> 2" + " " * 2_000, "2,000 characters"),
        ("game-of-x:numbers=21", "1 1 -> 2", "numbers"),
        ("n-puzzle:size=17", "1 0 2 3 -> 0 1 2 3", "size"),
        ("word-ladder", f"{'a' * 31} -> {'b' * 31}", "word"),
        ("blocksworld:blocks=11", "table a b -> b a", "blocks"),
        ("math", "x" * 1_000_001, "1,000,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_problem_past_a_limit_is_refused(tmp_path, task, problem, message):
    with pytest.raises(InputError, match=message):
        tersely.grade(write_rows(tmp_path / "a.jsonl", [{"problem": problem, "response": ""}]), task=task)


@pytest.mark.parametrize(
    "past",
    [
        {"samples": 4_097},
        {"limit": 10**6 + 1},
        {"concurrency": 513},
        {"max_tokens": 2**17 + 1},
        {"temperature": 101},
    ],
    ids=str,
)
def test_an_option_past_a_limit_is_refused(tiny_run, past):
    with pytest.raises(InputError, match=next(iter(past))):
        tersely.eval(tiny_run, **past)
