import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from conftest import judge

import tersely
from tersely.core.errors import InputError
from tersely.core.worker import Worker
from tersely.data.rows import read_rows
from tersely.tasks import draw_problems, load_task
from tersely.tasks.answers import compare


def status(task, gold, response, question="?"):
    rules = load_task(task)
    return judge(rules, rules.read_problem(question, gold), response).status


MATHS = [
    (r"\frac{1}{2^{99}}", r"\boxed{\frac{1}{2^{98}}}", "wrong"),
    (r"4\sqrt{2}", r"\boxed{4}", "wrong"),
    ("4", r"\boxed{4\sqrt{2}}", "wrong"),
    ("7", r"\boxed{\pm 7}", "wrong"),
    (r"\pm 7", r"\boxed{7}", "wrong"),
    ("13", r"\boxed{\text{13}}", "correct"),
    ("4.2E+01", "Answer: 42", "correct"),
    ("#N/A", "Answer: 42", "ungraded"),
    ("142", "Answer: 142.0", "correct"),
    ("1000", "Answer: 1,000", "correct"),
    ("4", "<answer></answer>", "no_answer"),
    ("42", "#### 42 " + "and then 7 more things were said. " * 15, "correct"),
    ("42", "#### 42\n" + "Then 7 more. " * 40, "correct"),
    ("10", "Answer: 5 is wrong. ... Answer: 10", "correct"),
    ("44", r"So $\boxed{44}$. Check your answer: $44 + 1 = 45$.", "correct"),
    ("4", "maybe 3</think>4", "correct"),
    ("4", "<think>maybe 4", "truncated"),
    ("4", "[THINK]maybe 3[/THINK]It is 4.", "correct"),
    ("4", "<think>4</think>I cannot say.", "no_answer"),
    ("She sells 9.\n#### 18", "She makes $9 and then $18 a day.", "correct"),
    ("18", "**Answer:** $18 per day", "correct"),
    ("7", "The answer is 7. That took 3 steps.", "correct"),
    ("7", "The answer is 3 + 4 = 7.", "correct"),
    ("7", "#### 1. Add\n3 + 4 = 7", "correct"),
    ("7", "Answer: 7 million", "wrong"),
    ("7", "Answer: 6 or 7", "wrong"),
    ("7", "Answer: 7x", "wrong"),
    ("-3", "So 5-8 is -3.", "correct"),
    ("3", "So 5-8 is -3.", "wrong"),
    ("0.5", r"It is $\frac{1}{2}$.", "correct"),
    (r"\frac{1}{3}", "Answer: 0.333333", "correct"),
    ("x^2 + 2x + 1", r"\boxed{(x+1)^2}", "correct"),
    ("2", r"\boxed{__import__('os').getpid()}", "wrong"),
]


@pytest.mark.parametrize(("gold", "response", "expected"), MATHS)
def test_maths(gold, response, expected):
    assert status("math", gold, response) == expected


def test_threads_get_the_same_verdicts():
    compare.same_answer.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda case: status("math", *case[:2]), MATHS)) == [case[2] for case in MATHS]


def test_an_answer_that_hangs_the_grader_is_wrong(monkeypatch):
    monkeypatch.setattr(compare, "SECONDS", 1.0)
    assert status("math", "5", r"\boxed{5^{5^{5^{5^5}}}}") == "wrong"
    assert status("math", "25", r"\boxed{5^2}") == "correct"


def test_a_grader_that_cannot_start_is_an_error(monkeypatch):
    monkeypatch.setattr(compare, "_WORKER", Worker([sys.executable, "-c", ""]))
    assert status("math", "36", r"\boxed{6^2}") == "error"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it lives until its time limit")
def test_a_busy_worker_dies_with_its_parent():
    script = (
        "from tersely.tasks.answers import compare\n"
        "compare.SECONDS = 30\n"
        "print(compare.same_answer('2^3', '8'), flush=True)\n"
        "compare.same_answer('9^{9^{9^9}}', '8')"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "True\n"
        (worker,) = psutil.Process(parent.pid).children()
        time.sleep(0.5)
        assert worker.status() == psutil.STATUS_RUNNING
        parent.kill()
    time.sleep(1)
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("finish_reason", "expected"),
    [("end_turn", "correct"), ("MAX_TOKENS", "truncated"), ("model_length", "truncated"), ("abort", "error")],
)
def test_only_a_response_that_the_model_ended_is_correct(finish_reason, expected):
    task = load_task("math")
    assert judge(task, task.read_problem("?", "4"), "Answer: 4", finish_reason).status == expected


@pytest.mark.parametrize("task", ["math", "exact"])
def test_a_list_of_accepted_answers_survives_as_text(task):
    rules = load_task(task)
    problem = rules.read_problem("?", ["½", '"half"', "½ "])
    assert rules.read_problem("?", rules.gold(problem)) == problem
    assert [rules.read_problem("?", gold).goal for gold in (["7"], "[1, 2]", [], [""])] == [
        "7",
        "[1, 2]",
        None,
        None,
    ]


def test_a_scale_that_the_question_asks_for_is_a_unit():
    assert status("math", "3", "She needs 3 dozen eggs.", "How many dozen eggs?") == "correct"
    assert status("math", "3", "She needs 3 dozen eggs.", "How many eggs?") == "wrong"


def test_the_quick_comparison_agrees_with_math_verify():
    rng = random.Random(0)
    forms = ["{}", "{}.0", "{}.50", "-{}", "{}/2", "{},000", "{}000", "{} apples"]
    for _ in range(60):
        gold, answer = (rng.choice(choices).format(rng.choice([1, 3])) for choices in (forms[:-1], forms))
        assert compare.same_answer(answer, gold) == compare._WORKER.ask(
            [gold, answer.removesuffix(" apples"), 20]
        ), (gold, answer)


def test_errors_and_ungraded_rows_are_in_no_denominator(tmp_path):
    rows = ["1+1,2,2,stop", "1+2,3,4,stop", "1+3,,4,stop", "1+4,5,,error"]
    (path := tmp_path / "rows.csv").write_text("\n".join(["question,answer,completion,finish_reason", *rows]))
    grades = tersely.grade(path)
    assert grades.accuracy == 0.5 and [row.status for row in grades.rows] == [
        "correct",
        "wrong",
        "ungraded",
        "error",
    ]


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        *[
            (text, "correct")
            for text in (
                "B",
                "Answer: (b)",
                "The answer is B.",
                "B. Paris\nIt lies on the Seine.",
                "Answer: paris",
                r"\boxed{\text{B}}",
            )
        ],
        *[(text, "wrong") for text in ("Answer: A", "A city, surely", "Answer: (A) or (B)", "Answer: Rome")],
    ],
)
def test_multiple_choice(response, expected):
    assert status("choice", "Paris", response, "France's capital?\nA. Rome\nB. Paris\nC. Oslo") == expected


def test_exact_match():
    assert [status("exact", "New York", text) for text in ('Answer: "new  york".', "Answer: York")] == [
        "correct",
        "wrong",
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"question": "Which?", "choices": ["x", "y", "z"], "answer": 1},
        {
            "question": "Which?",
            "choices": {"text": ["x", "y", "z"], "label": ["A", "B", "C"]},
            "answerKey": "B",
        },
        {"Question": "Which?", "A": "x", "B": "y", "C": "z", "Answer": "y"},
        {
            "prompt": [{"role": "user", "content": "Which?\nA. x\nB. y\nC. z"}],
            "reward_model": {"ground_truth": "B"},
        },
    ],
)
def test_common_layouts_give_one_problem(record, tmp_path):
    (path := tmp_path / "rows.jsonl").write_text(json.dumps(record))
    (row,) = read_rows(path, load_task("choice:first=0"))
    assert (row.problem.start, row.answer) == ("Which?\nA. x\nB. y\nC. z", "B")


def test_a_decimal_comma_is_not_read_as_a_list(tmp_path):
    (path := tmp_path / "rows.csv").write_text("problem;answer\nHalf of 3?;1,5\n")
    with pytest.raises(InputError, match="line 2: '1,5' may hold a decimal comma"):
        read_rows(path, None)


def test_grade_follows_field_paths(tmp_path):
    record = {"in": {"q": "1 + 1"}, "v1.0": 2, "runs": [{"text": "2"}, {"text": "3"}]}
    (path := tmp_path / "nested.json").write_text(json.dumps({"results": [record]}))
    fields = {"problem": "in.q", "answer": "v1.0", "response": "results[].runs[].text"}
    assert tersely.grade(path, fields=fields).pass_at_k == {1: 0.5, 2: 1}


def test_a_numbered_choice_is_ambiguous():
    with pytest.raises(InputError, match="from 0 or from 1"):
        status("choice", "1", "A", "Which?\nA. x\nB. y")


def test_a_hub_data_set_is_read_by_split(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "sums").mkdir()
    for split in ("train", "test"):
        (folder / f"{split}.jsonl").write_text(json.dumps({"question": split, "answer": "so\n#### 4"}))
    (row,) = read_rows(f"hf:{folder}:split=test", None)
    assert (row.problem.start, row.answer) == ("test", "4")
    with pytest.raises(InputError, match="Unknown split"):
        read_rows(f"hf:{folder}:split=dev", None)


@pytest.mark.parametrize(
    "name",
    [
        "leg_counting",
        "countdown",
        "word_ladder",
        "n_queens",
        "simple_integration",
        "game_of_life_halting",
        "tower_of_hanoi",
    ],
)
def test_gym_takes_its_own_answers_and_no_part_of_one(name):
    task = load_task(f"gym:{name}")
    for problem in draw_problems(task, "train", 2):
        gold = problem.goal.partition(" (entry")[0]
        assert judge(task, problem, f"<answer>{gold}</answer>").status == "correct"
        assert judge(task, problem, f"<answer>{gold[:-2]}?</answer>").status == "wrong"


def test_gym_never_evaluates_an_answer(tmp_path):
    answer = f"<answer>open({str(tmp_path / 'ran')!r}, 'w')</answer>"
    for name in (
        "countdown",
        "puzzle24",
        "n_queens",
        "spiral_matrix",
        "string_insertion",
        "simple_integration",
    ):
        task = load_task(f"gym:{name}")
        assert judge(task, draw_problems(task, "train", 1)[0], answer).status == "wrong"
    assert not (tmp_path / "ran").exists()


def test_gyms_puzzles_are_judged_and_split_by_their_numbers():
    task = load_task("gym:puzzle24")
    one, other = (
        task.read_problem(f"Make 24 using {numbers}.") for numbers in ("5, 5, 10, 4", "4, 10, 5, 5")
    )
    assert task.problem_id(one) == task.problem_id(other)
    assert [judge(task, one, f"<answer>{text}</answer>").status for text in ("5+5+10+4", "6*4*1*1")] == [
        "correct",
        "wrong",
    ]
    assert load_task(load_task("gym:leg_counting,max_animals=3").spec).options == (("max_animals", 3),)
