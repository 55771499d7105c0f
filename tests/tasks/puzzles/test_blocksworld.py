import random

import pytest
from conftest import judge

import tersely
from tersely.core.errors import InputError
from tersely.data.rows import read_rows
from tersely.tasks import draw_problems, load_task

TASK = load_task("blocksworld:blocks=4")
PDDL = """; the Sussman anomaly
(define (problem sussman) (:domain blocksworld) (:objects A B C)
  (:INIT (handempty) (ontable A) (on C A) (ontable B) (clear B) (clear C))
  (:goal (and (on A B) (on B C))))"""


def test_a_folder_of_pddl_is_a_data_file(tmp_path):
    (tmp_path / "one.pddl").write_text(PDDL)
    (tmp_path / "domain.pddl").write_text("(define (domain blocksworld) (:action pick-up))")
    (row,) = read_rows(tmp_path, None)
    assert TASK.write_problem(row.problem) == "table a c , table b -> c b a"
    assert TASK.distance(row.problem.start, row.problem.goal) == 6


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        ("(unstack c a)\n(put-down c)\n(pick-up b)\n(stack b c)\n(pick-up a)\n(stack a b)", "is right"),
        (
            "1. Unstack C\n  - stack it\n2. Put down C, pick up B, stack B C, pick up A, stack A B\nOK",
            "is right",
        ),
        ("(pick-up a) (stack a b)", "action 1: 'pick-up a' is not possible"),
        ("(pick-up b) (stack b c)", "not at the goal"),
    ],
)
def test_plans(plan, reason):
    assert reason in judge(TASK, TASK.read_problem(PDDL), plan).reason


@pytest.mark.parametrize(
    "text",
    ["table a, table a -> a b", "a b a -> a b", "table a -> a b", "table a b -> a b", "hand a b -> b a"],
)
def test_impossible_problems_are_refused(text):
    with pytest.raises(InputError, match="not a blocksworld problem"):
        TASK.read_problem(text)


def test_the_solver_is_as_short_as_a_plain_search():
    for problem in draw_problems(TASK, "train", 40):
        layer, depth = {problem.start}, 0
        while not any(TASK.solved(state, problem.goal) for state in layer):
            layer, depth = {move.next_state for state in layer for move in TASK.moves(state)}, depth + 1
        assert len(TASK.solve(problem, random.Random(0))) == depth


def test_renaming_blocks_cannot_move_a_problem_to_another_split():
    one, same, other = map(
        TASK.read_problem,
        ("table a c, table b -> c b", "table x, table z y -> y x", "table a c, table b -> b c"),
    )
    assert TASK.problem_id(one) == TASK.problem_id(same) != TASK.problem_id(other)


@pytest.mark.parametrize("form", ["paper", "compact"])
@pytest.mark.parametrize("style", ["cot", "random", "restarts", "dfs", "best-first"])
def test_every_style_solves_a_partial_goal(style, form):
    traces = tersely.traces(TASK.spec, count=5, style=style, form=form, length=14)
    assert {(trace.status, trace.invalid_steps) for trace in traces} == {("correct", 0)}
