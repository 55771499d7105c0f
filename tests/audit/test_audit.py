import json
import runpy
from pathlib import Path

import pytest

import tersely
from tersely.data.runs import Run

PROSE = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/graders/prose.py"))
THOUGHT, FINAL = "6 * 7 = 42, so the answer is 42.\n\nWait, let me check. Yes.", "It is 42."
ASKED = [{"role": "user", "content": "6 * 7?"}]
USAGE = {"completion_tokens": 30, "completion_tokens_details": {"reasoning_tokens": 0}}


@pytest.fixture
def audit(tmp_path):
    def run(rows, **options):
        (path := tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tersely.audit(path, out=tmp_path / "out", **options)

    return run


def row(thought, final="42", answer="42", problem="?", **more):
    return {"problem": problem, "answer": answer, "reasoning": thought, "response": final, **more}


@pytest.mark.parametrize(
    ("gold", "text"),
    [
        ("42", "There are 42 pages, but never mind.\n\nSo the answer is ^42.\n\nCheck: 42."),
        ("42", "40 + 2 = 42. Then 42 * 2 = 84.\n\nHalf of 84 is what we want, so we get ^42."),
        ("42", "6 * 7 = ^42.\n\nWait, let me check: 6 * 6 = 36, and 36 + 6 = 42."),
        ("42", "142 and 42.5 and -42 and 0.42 are near. The answer is not 42? It is \\boxed{^42}."),
        ("42", "If the answer is 42, we are done. So is it 42? Therefore the total is ^42."),
        ("1000", "Thus it costs $^1,000 in all. Hmm, so the answer is 1000."),
        (r"\frac{1}{2}", "The answer should be ^1/2, I think."),
        ("42", "So the answer is 42 or 43. So I have 42 apples and 3 pears."),
    ],
)
def test_the_first_conclusion_is_not_a_chance_mention(audit, gold, text):
    (found,) = audit([row(text.replace("^", ""), rf"\boxed{{{gold}}}", gold)]).rows
    assert found.first_correct_char == (text.index("^") if "^" in text else None)


@pytest.mark.parametrize("spec", PROSE["TELLINGS"])
def test_planning_traces_retold_as_prose(audit, spec):
    rows, truths = zip(*PROSE["retold"](spec, 20), strict=True)
    found = audit(rows, task=spec).rows
    assert (
        sum(
            PROSE["near"](r["reasoning"], f.first_correct_char, n)
            for r, f, n in zip(rows, found, truths, strict=True)
        )
        >= 18
    )


def reply(**message):
    return {
        "choices": [{"message": {"role": "assistant", **message}, "finish_reason": "stop"}],
        "usage": USAGE,
    }


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        ({"Question": "6 * 7?", "completion": f"<think>{THOUGHT}</think>{FINAL}"}, {}),
        ({"prompt": "6 * 7?", "responses": [f"{THOUGHT}</think>{FINAL}"]}, {}),
        ({"messages": [*ASKED, {"role": "assistant", "content": FINAL, "reasoning_content": THOUGHT}]}, {}),
        ({"messages": ASKED, **reply(content=FINAL, reasoning=THOUGHT)}, {}),
        (
            {
                "custom_id": "a",
                "response": {"status_code": 200, "body": reply(content=FINAL, reasoning_content=THOUGHT)},
            },
            {},
        ),
        (
            {
                "output": [
                    {"type": "reasoning", "content": [{"type": "reasoning_text", "text": THOUGHT}]},
                    {"type": "message", "content": [{"type": "output_text", "text": FINAL}]},
                ]
            },
            {},
        ),
        (
            {"in": {"q": "6 * 7?"}, "runs": [{"out": [THOUGHT, FINAL]}]},
            {"problem": "in.q", "reasoning": "runs[].out.0", "response": "runs[].out[-1]"},
        ),
    ],
)
def test_every_layout_gives_the_same_reading(audit, record, fields):
    (found,) = audit([record | {"answer": 42}], fields=fields).rows
    assert (found.status, found.first_correct_char, found.reflections) == ("correct", THOUGHT.index("42."), 1)
    assert found.token_source == ("log" if "usage" in json.dumps(record) else "estimate")


def test_hidden_reasoning_and_failed_requests_are_not_guessed_at(audit):
    hidden = reply(content=FINAL) | {
        "usage": {"completion_tokens": 90, "completion_tokens_details": {"reasoning_tokens": 80}}
    }
    found = audit(
        [hidden | {"answer": 42}, {"custom_id": "b", "answer": 1, "response": None, "error": {"code": "x"}}]
    )
    assert [(r.status, r.reasoning_tokens, r.wasted_tokens) for r in found.rows] == [
        ("correct", 80, None),
        ("error", 0, None),
    ]
    assert (found.accuracy, found.wasted_share) == (1, None)


def test_without_gold_answers_it_says_what_cannot_be_known(audit):
    found = audit([row(THOUGHT, answer=None), {"problem": "!", "response": "<think>and on"}])
    assert (found.accuracy, found.wasted_share, found.truncated, found.cap) == (None, None, 0.5, None)
    assert "need gold answers" in found.unknown[0]


def test_waste_flags_and_money(audit):
    switches = "Let me see.\n\nOne way.\n\n" + "".join(f"Alternatively, way {n}.\n\n" for n in range(5))
    found = audit(
        [
            row("The answer is 42." + " Yes it is." * 3, "", tokens=50)
            | {"response": "42", "reasoning_tokens": 50},
            row("The answer is 42.\n\nWait, no.", "41", tokens=10, reasoning_tokens=0),
            row(switches, "7", tokens=20),
            row("Let me add them up once more.\n\n" * 9, "", tokens=20, finish_reason="length"),
        ],
        price=1e6,
    )
    assert [r.flags for r in found.rows] == [
        ["overthinks"],
        ["long", "overthinks", "abandons"],
        ["long", "underthinks"],
        ["loops"],
    ]
    assert (found.rows[2].depth, found.rows[2].branches, found.rows[2].backtracks) == (2, 6, 5)
    assert found.wasted_share == pytest.approx(0.37) and found.money == {"spent": 100, "oracle": 37}


def test_figures_over_several_samples(audit):
    found = audit(
        [
            row("hm", final, tokens=tokens)
            for final, tokens in [("42", 10), ("7", 30), ("7", 40), ("42.0", 20), ("42", 50)]
        ]
    )
    assert (
        found.pass_at_k[2],
        found.cons_at_k[5],
        found.cons_at_k[2],
        found.shortest_of_k[2],
    ) == pytest.approx((0.9, 1, 0.5, 1))
    assert [(point.accuracy, point.tokens) for point in found.by_length] == [(1, 15), (0.5, 45)]


def test_the_cap_is_checked_on_other_problems_and_eval_reads_its_file(audit, rambler):
    samples = [("4", 10), ("5", 90)]
    found = audit(
        [
            row("hm", a, "4", f"Sum {n} : 1 + 3", tokens=t + 10, reasoning_tokens=t)
            for n in range(40)
            for a, t in samples
        ]
    )
    assert (found.cap.tokens, found.cap.problems, found.cap.accuracy_change, found.cap.saved_share) == (
        10,
        20,
        0,
        0.75,
    )
    _, _, _, _, data, _, _, _, strategy = found.cap.command.split()
    summary = tersely.eval(rambler, data=data, strategy=strategy)
    assert summary.results[0].problems + summary.left_out == 40


def test_a_broken_line_is_numbered_and_counted(tmp_path, cli):
    (tmp_path / "log.jsonl").write_text(
        json.dumps(row(THOUGHT)) + '\n{"problem": "cut\n[1]\n{"problem": "?"}\n'
    )
    done = cli("audit", "log.jsonl", "--json", prelude="import sys; sys.modules['torch'] = None")
    found = json.loads(done.stdout)
    assert (found["traces"], [line[:6] for line in found["broken"]]) == (1, ["line 2", "line 3", "line 4"])
    assert "line 2 is not JSON" in done.stderr and "Broken lines" in cli("audit", "log.jsonl").stdout
    with pytest.raises(tersely.InputError, match="holds other files"):
        tersely.audit(tmp_path / "log.jsonl", out=tmp_path)


def test_a_run_is_read_exactly_and_pruned_to_its_paths(tiny_run, tmp_path):
    found = tersely.audit(tiny_run, tiny_run / "samples/aot-sft.jsonl", export=True, out=tmp_path)
    final = Run(tiny_run).summary()
    assert found.files[0].accuracy == final.results[-1].accuracy and all(row.exact for row in found.rows)
    assert found.comparisons[0].accuracy_gain == -final.comparisons[-1].accuracy_gain
    assert {(row.status, row.steps) for row in tersely.grade(tmp_path / "pruned.jsonl").rows} == {
        ("correct", 2)
    }


def test_train_takes_the_exports_as_they_are(audit, rambler, sums_file, tmp_path):
    thought = "Add.\n\nA first way.\n\nAlternatively, the answer is {0}.\n\nWait, check it."
    sums = map(json.loads, sums_file.read_text().splitlines())
    found = audit(
        [row(thought.format(s["answer"]), s["answer"], s["answer"], s["question"]) for s in sums],
        export=True,
        tokenizer=str(Run(rambler).model_path("sft")),
    )
    pruned, pairs = found.exported
    first = json.loads(Path(pruned).read_text().split("\n")[0])
    assert first["response"] == "<think>\nAdd.\n\nAlternatively, the answer is {0}.\n</think>\n\n{0}".format(
        first["answer"]
    )
    assert found.token_sources == {"tokenizer": 700} and list(found.exported.values()) == [700, 700]
    stages = (
        f"[stages.{kind}]\nkind = '{kind}'\nfile = '{file}'\nupdates = 1\nbatch = 4\nchecks = 0\n"
        for kind, file in (("sft", pruned), ("dpo", pairs))
    )
    (recipe := tmp_path / "recipe.toml").write_text(
        "temperatures = [0.0]\nmax_tokens = 128\n" + "".join(stages)
    )
    summary = tersely.train(recipe, model=rambler, data=tmp_path / "out/problems.jsonl", out=tmp_path / "run")
    assert all(stage.supervised_tokens for stage in summary.stages)
