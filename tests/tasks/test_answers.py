import pytest
from conftest import judge

from tersely import InputError
from tersely.tasks import load_task

BOARD = "3 1 2 6 4 5 7 0 8 -> 0 1 2 3 4 5 6 7 8"


def verdict(task, problem, response, finish_reason="stop"):
    task = load_task(task)
    return judge(task, task.relaxed().read_problem(problem), response, finish_reason)


@pytest.mark.parametrize(
    ("task", "problem", "answer"),
    [
        ("game-of-x", "3 3 8 8 -> 24", "8/(3-8/3)"),
        ("game-of-x", "3 3 8 8 -> 24", r"\frac{8}{3-\frac{8}{3}}"),
        ("game-of-x", "50 2 -> 100", "50 × 2 = 100"),
        ("game-of-x", "50 2 -> 100", "100 = 50x2"),
        ("game-of-x", "9, 4, 2 → 3", "9-4-2"),
        ("game-of-x", "8 4 2 -> 1", "8/4/2"),
        ("game-of-x", "1 2 3 -> 2", "1-2+3"),
        ("game-of-24", "4 9 10 13 -> 24", "(13 − 9) · [10 - 4] = 4 * 6 = 24"),
        ("word-ladder", "cold -> warm", "cold cord card ward warm"),
        ("word-ladder", "COLD -> Warm", "Cold -> CORD -> word -> worm -> warm"),
        ("word-ladder", "cold -> warm", "cord, card, ward, warm"),
        ("word-ladder", "cold -> warm", "1. cold\n2. cord\n3. card\n4. ward\n5. warm"),
        ("n-puzzle", BOARD, "left up up"),
        ("n-puzzle", BOARD, "['Left', 'Up', 'Up']"),
        ("n-puzzle", BOARD, "left\nup\nup"),
    ],
)
@pytest.mark.parametrize("wrapping", ["{}", "Answer: {}", "<think>hm</think>\n{}", "so <answer>{}</answer>"])
def test_right_answers(task, problem, answer, wrapping):
    assert verdict(task, problem, wrapping.format(answer)).status == "correct"


@pytest.mark.parametrize(
    ("task", "problem", "answer", "reason"),
    [
        ("game-of-x", "3 3 8 8 -> 24", "6*4*1*1", "exactly once"),
        ("game-of-x", "50 2 3 7 -> 100", "50*2 # 3 7", "'#'"),
        ("game-of-x", "50 2 3 7 -> 100", "max(100,3,7,50,2)", "unexpected"),
        ("game-of-x", "50 2 3 7 -> 100", "50*2+3//7", "unexpected"),
        ("game-of-x", "50 2 3 7 -> 100", "0x64", "unexpected"),
        ("game-of-x", "1 81 1 1 -> 81", "81*1", "exactly once"),
        ("game-of-x", "99 10 1 100 2 -> 990", "99*10+1/100/2", "198001/200"),
        ("game-of-x", "1 1 4 6 -> 24", "4*6/(1-1)", "zero"),
        ("game-of-x", "2 2 -> 4", "2**2", "unexpected"),
        ("game-of-x", "2 2 -> 4", "(2+2", "unfinished"),
        ("game-of-x", "2 2 -> 4", "2+2 = 5", "claims"),
        ("game-of-x", "2 2 -> 4", "(" * 5000, "characters"),
        ("game-of-x:fractions=false", "3 3 8 8 -> 24", "8/(3-8/3)", "whole"),
        ("countdown", "1 2 3 -> 2", "1-2+3", "negative"),
        ("word-ladder", "cold -> warm", "cold cord cqrd ward warm", "step 2: 'cqrd' is not in the word list"),
        ("word-ladder", "cold -> warm", "cold card ward warm", "step 1: 'cold' to 'card' changes 2 letters"),
        ("word-ladder", "cold -> warm", "cold cord", "ends at 'cord'"),
        ("n-puzzle", "1 2 3 0 4 5 6 7 8 -> 0 1 2 3 4 5 6 7 8", "left", "move 1: left takes the blank off"),
        ("n-puzzle", BOARD, "left up", "not at the goal"),
    ],
)
def test_wrong_answers_say_why(task, problem, answer, reason):
    result = verdict(task, problem, f"Answer: {answer}")
    assert result.status == "wrong"
    assert reason in result.reason
    assert verdict(task, problem, answer).status == "wrong"


@pytest.mark.parametrize(
    ("response", "status", "extracted"),
    [
        ("Answer: 5-2 is wrong. ... Answer: 5*2", "correct", "5*2"),
        ("Answer: 5*2\nNo, wait.\nAnswer: 5+2", "wrong", "5+2"),
        ("**Answer:** `5*2`.\n\nHope that helps!", "correct", "5*2"),
        (r"Answer: $\boxed{5 \times 2}$", "correct", r"5 \times 2"),
        ("The answer is 5*2.", "correct", "5*2"),
        ("maybe 5+2</think>5*2", "correct", "5*2"),
        ("<think>Answer: 5*2</think>5+2", "wrong", "5+2"),
        ("<think>\n5 * 2 = 10\n</think>5+2", "wrong", "5+2"),
        ("<think>maybe 5*2", "truncated", None),
        (r"Either \boxed{5+2} or \boxed{5*2}", "wrong", "Either 5+2 or 5*2"),
        ("Answer: 5*2<|im_end|>", "correct", "5*2"),
        ("<answer></answer>", "no_answer", None),
        ("", "no_answer", None),
    ],
)
def test_where_the_answer_is_read(response, status, extracted):
    result = verdict("game-of-x", "5 2 -> 10", response)
    assert (result.status, result.extracted) == (status, extracted)


def test_a_truncated_response_is_never_correct():
    assert verdict("game-of-x", "5 2 -> 10", "Answer: 5*2", "length").status == "truncated"


@pytest.mark.parametrize(
    ("task", "problem", "message"),
    [
        ("game-of-x", "4 9 10 13", "'->'"),
        ("game-of-x", "4 x -> 4", "not a number"),
        ("game-of-x", "4 1/0 -> 4", "not a number"),
        ("game-of-x", "4 5 -> 1 2", "one target"),
        ("game-of-x", "1 1 1 1 -> 24", "unsolvable"),
        ("n-puzzle", "0 2 1 3 4 5 6 7 8 -> 0 1 2 3 4 5 6 7 8", "unsolvable"),
        ("n-puzzle", "0 1 2 -> 0 2 1", "square"),
        ("n-puzzle", "0 1 1 2 -> 0 1 2 3", "once"),
        ("word-ladder", "cold -> hot", "length"),
        ("word-ladder", "cold -> zzzq", "word list"),
        ("word-ladder", "cold -> cold", "already"),
        ("word-ladder", "cold -> envy", "unsolvable"),
    ],
)
def test_bad_problems_are_refused(task, problem, message):
    with pytest.raises(InputError, match=message):
        load_task(task).read_problem(problem)
