import pytest

import tersely
from tersely import InputError
from tersely.data.rows import read_rows
from tersely.tasks import load_task

STORIES = [
    {"Setting": f"Ann has {n} pears and eats one.", "Question": "How many are left?", "Answer": n - 1}
    for n in range(2, 6)
]


def one(record, fields=None, needs=(), task=None):
    (row,) = read_rows([record], task and load_task(task), fields, needs)
    return row


def table(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text, encoding="utf-8")
    return read_rows(path, None)


@pytest.mark.parametrize("rival", ["ground_truth", "gold_answer", "target", "solution", "label"])
@pytest.mark.parametrize("command", [tersely.grade, tersely.audit])
def test_two_gold_columns_that_differ_are_asked_about(command, rival):
    rows = [{"problem": f"{n}?", "answer": 8, rival: n, "response": "8"} for n in (8, 9)]
    with pytest.raises(InputError, match=f"row 2: 'answer' and '{rival}' could each be"):
        command(rows)
    assert command(rows, fields={"answer": rival}).accuracy == 0.5


@pytest.mark.parametrize(
    "more",
    [
        {"gold": "8.0"},
        {"ground_truth": "Twice 4.\n#### 8"},
        {"solution": "Double it."},
        {"label": 0},
        {"gold": None},
    ],
)
def test_columns_that_are_no_rivals(more):
    assert one({"problem": "?", "answer": 8} | more).answer == "8"


def test_a_column_named_as_the_response_is_no_gold_answer():
    assert one({"problem": "?", "answer": "7", "gold": "8"}, {"response": "answer"}).answer == "8"


def test_a_flag_is_no_gold_answer():
    rows = [{"problem": f"{n}?", "label": n, "response": "1"} for n in (0, 1)]
    with pytest.raises(InputError, match="only flags"):
        tersely.grade(rows)
    assert tersely.grade(rows, fields={"answer": "label"}).accuracy == 0.5
    assert tersely.grade([*rows, {"problem": "!", "label": 17, "response": "17"}]).counts["correct"] == 2


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ({"instruction": "Sort them.", "input": "3 1"}, "Sort them.\n\n3 1"),
        ({"instruction": "Count to 3.", "input": ""}, "Count to 3."),
        ({"problem": "a b c?", "a": 1, "b": 2, "c": 3, "answer": 3}, "a b c?"),
        ({"problem": "Odd?", "a": 1, "b": 2, "c": 4, "answer": "A"}, "Odd?\nA. 1\nB. 2\nC. 4"),
        ({"problem": "Odd?", "option_a": 1, "option_b": 2}, "Odd?\nA. 1\nB. 2"),
        ({"problem": "Odd?", "options": {"B": 2, "A": 1, "C": None}}, "Odd?\nA. 1\nB. 2"),
        ({"problem": "Odd?", "options": ["A) 1", "B) 2"]}, "Odd?\nA. 1\nB. 2"),
        ({"problem": "Odd?", "options": "['1', '2']"}, "Odd?\nA. 1\nB. 2"),
        ({"problem": "Odd?", "choices": [{"label": "A", "text": "1"}]}, "Odd?\nA. 1"),
        ({"problem": None, "question": "Why?", "task": "arithmetic:easy"}, "Why?"),
    ],
)
def test_what_the_problem_is_made_of(record, problem):
    assert one(record).problem.start == problem


def test_an_options_index_is_not_graded_as_a_number():
    with pytest.raises(InputError, match="from 0 or from 1"):
        one({"problem": "Red?", "choices": ["sky", "rose"], "answer": 1})


def test_equal_questions_with_other_answers_name_the_missing_column():
    for fields in ({}, {"problem": "Question"}):
        with pytest.raises(InputError, match=r"'Setting' is likely.*'problem=\{Setting\} \{Question\}'"):
            read_rows(STORIES, None, fields, ["answer"])
    rows = read_rows(STORIES, None, {"problem": "{Setting} {Question}"}, ["answer"])
    assert [len(rows), rows[0].problem.start] == [4, "Ann has 2 pears and eats one. How many are left?"]


def test_a_passage_is_not_dropped_without_a_word():
    with pytest.raises(InputError, match=r"problem=\{Passage\} \{question\}"):
        one({"Passage": "Bo is 4.", "question": "How old is Bo?", "answer": 4}, needs=["answer"])


def test_a_few_conflicting_repeats_are_left_out(capsys):
    rows = [{"problem": f"Twice {n}?", "answer": 2 * n} for n in range(60)]
    repeats = [{"problem": "Twice 1?", "answer": "2.0"}, {"problem": "Twice 3?", "answer": 7}]
    kept = [row.problem.start for row in read_rows(rows + repeats, None, needs=["answer"])]
    assert len(kept) == 60 and "Twice 3?" not in kept and "left out" in capsys.readouterr().err


def test_a_template_only_substitutes_text():
    record = {"a": "{b}", "b": {"c": [5.0]}, "Long name": "x"}
    assert (
        one(record, {"problem": r"{a} {b.c[0]} {long name} \boxed{} {{a}}"}).problem.start
        == r"{b} 5 x \boxed{} {a}"
    )
    for template in ("{a.__class__}", "{a!r}", "{a:>9}", "{missing}"):
        with pytest.raises(InputError, match="there is no"):
            one(record, {"problem": template})


@pytest.mark.parametrize(
    ("cell", "count"),
    [
        ("1,500", 1500),
        ("1.500", 1500),
        ("1\u202f500", 1500),
        ("1'500", 1500),
        ("1,500.00", 1500),
        ("1.5e+03", 1500),
        ("12.0", 12),
        ("", None),
        ("NaN", None),
        (0, None),
        ([7, 8, 9], 3),
    ],
)
def test_counts_of_tokens(cell, count):
    assert one({"problem": "?", "response": "!", "tokens": cell}).trajectory.usage.completion_tokens == count


def test_counts_that_are_no_replys_own():
    with pytest.raises(InputError, match="no count of tokens"):
        one({"problem": "?", "response": "!", "tokens": "1.5k"})
    record = {"problem": "?", "responses": ["a", "b"]}
    assert [
        row.trajectory.usage.completion_tokens
        for row in read_rows([record | {"tokens": 9}, record | {"tokens": [4, 5]}], None)
    ] == [
        None,
        None,
        4,
        5,
    ]
    assert (
        one(
            {"problem": "?", "response": "!", "usage": {"completion_tokens": 70}}
        ).trajectory.usage.completion_tokens
        == 70
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("problem\tanswer\n?\t0,25\n", "decimal comma"),
        ("problem\tanswer\n?\t1,125\n", "decimal comma"),
        ("problem\tanswer\n?\t0,25\n!\t12.500\n", "decimal comma"),
        ('problem,answer\n?,"0,25"\n', "decimal comma"),
        ("problem,answer\n?,(3.50)\n", "negative"),
        ("problem,answer\n?,12-\n", "negative"),
    ],
)
def test_numbers_that_can_be_read_in_two_ways(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        table(tmp_path, text)


def test_numbers_that_cannot(tmp_path):
    assert len(table(tmp_path, 'problem,answer\n?,"1,125"\n!,"(2, 3)"\n')) == 2
    assert len(table(tmp_path, "problem\tanswer\n?\t1,125\n!\t0.5\n")) == 2
    assert len(table(tmp_path, "problem;answer;seconds\n?;4;0,25\n")) == 1


@pytest.mark.parametrize("word", ["content_filter", "abort", "model_length", "MAX_TOKENS", "SAFETY"])
def test_a_reply_that_did_not_end_by_itself_is_never_correct(word):
    assert (
        "correct"
        not in tersely.grade([{"problem": "?", "answer": 5, "response": "5", "finish_reason": word}]).counts
    )
