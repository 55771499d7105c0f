import itertools
import random
from collections import Counter
from fractions import Fraction

import pytest
from conftest import judge

import tersely
from tersely import InputError
from tersely.core.records import Problem
from tersely.tasks import draw_problems, load_task
from tersely.tasks.puzzles import game_of_x

SPECS = [
    "game-of-24",
    "countdown",
    "game-of-x:numbers=5,high=100",
    "game-of-x:numbers=7,fractions=false",
    "game-of-x:numbers=3,low=0,target_low=0,target_high=9",
    "n-puzzle",
    "n-puzzle:size=4,min_depth=17,max_depth=20",
    "word-ladder",
]


@pytest.mark.parametrize("spec", SPECS)
def test_solutions_pass_the_checker_and_are_shortest(spec):
    task = load_task(spec)
    assert load_task(task.spec) == task
    for problem in draw_problems(task, "train", 5, at_least=5):
        path = task.solve(problem, random.Random(0))
        task.check(problem, task.plain_answer(problem, path))
        assert len(path) == task.distance(problem.start, problem.goal)
        assert task.read_problem(task.write_problem(problem)) == problem


def reachable(numbers, fractions, negatives):
    """The plain twin of the Game of X solver."""
    if len(numbers) == 1:
        return set(numbers)
    found = set()
    for i, j in itertools.permutations(range(len(numbers)), 2):
        a, b = numbers[i], numbers[j]
        rest = [n for k, n in enumerate(numbers) if k not in (i, j)]
        for result in [a + b, a - b, a * b, *([Fraction(a) / b] if b else [])]:
            if (fractions or result == int(result)) and (negatives or result >= 0):
                found |= reachable([*rest, result], fractions, negatives)
    return found


@pytest.mark.parametrize(("fractions", "negatives"), list(itertools.product([False, True], repeat=2)))
def test_game_of_x_solver_agrees_with_brute_force(fractions, negatives):
    task = load_task(f"game-of-x:fractions={fractions},negatives={negatives}")
    rng = random.Random(1)
    for _ in range(12):
        numbers = tuple(sorted(rng.randint(0, 13) for _ in range(4)))
        solved = {target for target in range(100) if task.distance(numbers, (target,))}
        assert solved == reachable(numbers, fractions, negatives) & set(range(100))


def test_game_of_24_has_its_1362_known_puzzles():
    task = load_task("game-of-24")
    hands = itertools.combinations_with_replacement(range(1, 14), 4)
    assert sum(task.solvable(Problem(hand, (24,))) for hand in hands) == 1362


def test_the_ceiling_is_no_rule():
    task = load_task("game-of-x:ceiling=100")
    problem = task.read_problem("12 13 13 -> 157")
    task.check(problem, "13*13-12")
    assert task.distance(problem.start, problem.goal) is None


def test_puzzle_depths_match_known_values():
    task = load_task("n-puzzle")
    hardest = task.read_problem("8 6 7 2 5 4 3 0 1 -> 1 2 3 4 5 6 7 8 0")
    assert task.distance(hardest.start, hardest.goal) == 31


@pytest.mark.parametrize(
    "spec", ["n-puzzle:min_depth=12,max_depth=15", "word-ladder:min_depth=4,max_depth=7"]
)
def test_depths_are_as_chosen(spec):
    task = load_task(spec)
    depths = Counter(task.distance(p.start, p.goal) for p in draw_problems(task, "train", 200))
    assert set(depths) == set(range(task.min_depth, task.max_depth + 1))
    assert min(depths.values()) > 30


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("game-of-x", "4 9 10 13 -> 24", "13, 4, 10, 9 -> 24"),
        ("word-ladder", "cold -> warm", "WARM -> cold"),
        ("n-puzzle", "1 0 2 3 -> 0 1 2 3", "0 1 2 3 -> 1 0 2 3"),
        ("n-puzzle", "1 0 2 3 -> 0 1 2 3", "3 0 1 2 -> 0 3 1 2"),
    ],
)
def test_the_same_puzzle_has_the_same_id(name, one, other):
    task = load_task(name)
    assert task.problem_id(task.read_problem(one)) == task.problem_id(task.read_problem(other))


def test_no_seed_or_preset_moves_a_test_problem_into_training():
    test = set(draw_problems(load_task("game-of-24"), "test", 100))
    for seed, spec in enumerate(["game-of-24", "game-of-x:target_low=23,target_high=25,fractions=false"]):
        assert not test & set(draw_problems(load_task(spec), "train", 1000, seed))
    assert len(test) == 100


def test_a_small_setting_is_refused():
    with pytest.raises(InputError, match="too few problems"):
        draw_problems(load_task("game-of-x:numbers=2,high=3"), "test", 50, at_least=50)


def test_a_users_word_list(tmp_path):
    path = tmp_path / "my, words.txt"
    path.write_bytes("\ufeffAAB\r\n\r\nabb\r\nbbb\r\n".encode())
    task = type(load_task("word-ladder"))(words=str(path), letters=3)
    assert load_task(task.spec).distance("aab", "bbb") == 2
    with pytest.raises(InputError, match="cannot read the word list"):
        load_task(f"word-ladder:words={tmp_path / 'none.txt'}")


def test_unseen_targets_are_never_trained_on():
    task = load_task("countdown:numbers=3,target_high=14,unseen=11 13")
    assert load_task(task.spec) == task and load_task("countdown:unseen=24").unseen == "24"
    for split in ("train", "validation"):
        assert {problem.goal[0] for problem in draw_problems(task, split, 100)} == {10, 12, 14}


@pytest.mark.parametrize("form", ["compact", "paper"])
def test_ladders_in_whole_words_replay(form):
    task = "word-ladder:whole_words=true"
    assert {sample.status for sample in tersely.traces(task, count=20, form=form, length=8)} == {"correct"}
    problem = load_task(task).read_problem("cold -> card")
    for steps, status in (
        ("to cord\nto card", "correct"),
        ("to card", "wrong"),
        ("to cxld\nto card", "wrong"),
    ):
        assert judge(load_task(task), problem, steps).status == status


@pytest.mark.parametrize(
    "spec", ["countdown:numbers=3,ceiling=400", "game-of-x:numbers=3,low=0,target_low=0"]
)
def test_the_quick_refusal_of_draws_changes_no_problem(spec, monkeypatch):
    quick = draw_problems(load_task(spec), "train", 300)
    monkeypatch.setattr(game_of_x, "_may_reach", lambda *_: True)
    game_of_x._reaches.cache_clear()
    assert draw_problems(load_task(spec), "train", 300) == quick
