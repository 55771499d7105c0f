import json
from pathlib import Path

import pytest
import torch
from mocks import lead

import tersely
from tersely.core.trajectory import Trajectory
from tersely.data.runs import Run
from tersely.models.reward_models import TrainedReward
from tersely.models.sources import locate
from tersely.rewards.aot import Reward
from tersely.rewards.config import RewardConfig
from tersely.rewards.scorers import Score
from tersely.tasks import load_task


def write(rows, name="rows.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def test_a_trained_scorer_makes_best_of_n_beat_the_vote(rambler, sums_file):
    """Here every answer is 4, so on most problems the model's commonest one is wrong."""
    data = write(json.loads(line) | {"answer": 4} for line in sums_file.read_text().splitlines())
    stage = {"temperature": 2.0, "learning_rate": 1e-3, "updates": 50, "best_of": 16}
    changes = {f"stages.scorer.{key}": value for key, value in stage.items()}
    summary = tersely.train("scorer", model=rambler, data=data, max_tokens=40, set=changes, out="scorer")
    assert [result.name for result in summary.results] == ["scorer.majority", "scorer"]
    assert summary.comparisons[0].accuracy_gain_ci[0] > 0
    rows = [
        {"problem": "Sum 9 : 1 + 2", "answer": 4, "response": f"hm\n</think>\n\nAnswer: {n}"} for n in "3343"
    ]
    metrics = tersely.assess("scorer", write(rows))
    assert (metrics.single, metrics.majority, metrics.best_of_n, metrics.rank) == (0.25, 0, 1, 1)


def test_the_rules_are_a_perfect_scorer_and_keep_their_veto(tiny_run, tiny_scorer):
    tersely.eval(tiny_run / "models/cot-sft", samples=8, limit=30, out="run")
    ruled, hybrid = (tersely.assess(s, "run/samples/single.jsonl") for s in ("rules", f"rules+{tiny_scorer}"))
    assert (ruled.rank, ruled.best_of_n, ruled.mean_tokens) == (1, ruled.oracle, 0)
    assert hybrid.best_of_n == ruled.oracle > ruled.majority and 0 < max(hybrid.scores) < 1


def test_a_beginning_scores_what_it_does_inside_the_whole(tiny_scorer):
    """The plain twin is Transformers' own forward pass."""
    scorer = TrainedReward(locate(tiny_scorer, scorer=True), False)
    problem = (task := load_task(scorer.metadata.task)).read_problem("1 2 3 -> 9")
    whole, begun = scorer.value(
        task,
        problem,
        [
            Trajectory.of("2 + 1 = 3 | 3\n3 * 3 = 9\n", "stop"),
            Trajectory.of("2 + 1 = 3 | 3\n", "interrupted"),
        ],
    )
    ids = scorer.model.renderer.tokenizer("1 2 3 -> 9\n2 + 1 = 3 | 3\n", return_tensors="pt").input_ids
    network = scorer.model.network
    plain = (
        type(network)
        .from_pretrained(locate(tiny_scorer, scorer=True))
        .base_model(ids)
        .last_hidden_state[0, -1:]
    )
    assert len(whole.steps) == 2
    assert [whole.steps[0], begun.score] == pytest.approx([scorer.head(plain).sigmoid().item()] * 2, abs=1e-4)


def test_a_scorer_is_no_writer_and_a_writer_no_scorer(tiny_run, tiny_scorer):
    with pytest.raises(tersely.InputError, match="is a scorer"):
        tersely.solve(tiny_scorer, "1 2 3 -> 6")
    with pytest.raises(tersely.InputError, match="is no reward model"):
        tersely.solve(tiny_run, "1 2 3 -> 6", strategy=f"best-of-n:scorer={tiny_run}")


def test_a_sequence_classifier_is_a_reward_model(rambler):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.manual_seed(0)
    network = AutoModelForSequenceClassification.from_pretrained(locate(rambler), num_labels=1)
    tokenizer, responses = (
        AutoTokenizer.from_pretrained(locate(rambler)),
        ["Answer: 4", "Answer: 5", "so " * 600],
    )
    for part in (network, tokenizer):
        part.save_pretrained("reward")
    scores = tersely.assess(
        "reward", write({"problem": "2 + 2", "answer": 4, "response": r} for r in responses)
    ).scores
    plain = [
        network(**tokenizer(f"2 + 2<turn>{r}<turn>", return_tensors="pt")).logits.sigmoid().item()
        for r in responses[:2]
    ]
    assert scores == pytest.approx([*plain, 0], abs=1e-5)  # the last overflows its context


SOLUTIONS = [
    {"problem": "1 2 3 -> 9", "steps": ["2 + 1 = 3 | 3", "3 * 3 = 9"], "label": -1},
    {"problem": "1 2 3 -> 9", "steps": ["2 + 1 = 4 | 3", "4 * 3 = 9"], "label": 0},
    {"problem": "1 2 3 -> 9", "steps": ["2 + 1 = 3 | 3", "3 + 3 = 9"], "label": 1},
]


def test_first_wrong_step_f1(mock):
    assert tersely.assess("rules", write(SOLUTIONS), task="game-of-x").f1 == 1
    judge = mock(lambda body: "**Wrong** at step 1." if "2 + 1 = 4" in str(body) else "Correct.")
    metrics = tersely.assess("judge", write(SOLUTIONS), model=judge.url)
    assert (metrics.wrong_found, metrics.sound_passed, metrics.f1) == (0.5, 1, pytest.approx(2 / 3))
    with pytest.raises(tersely.InputError, match=r"line 1.*counts them from 0"):
        tersely.assess("rules", write([SOLUTIONS[0] | {"label": 2}]), task="game-of-x")
    with pytest.raises(tersely.InputError, match="no --model"):
        tersely.assess("judge", write(SOLUTIONS))


@pytest.mark.parametrize(
    ("ruling", "score"),
    [
        ("Correct", 1),
        ("That isn't correct.", 0),
        ("Incorrect", 0),
        ("<think>wrong?</think>Correct", 1),
        ("Hm.", 0.5),
    ],
)
def test_a_judges_ruling_is_read(mock, ruling, score):
    rows = write([{"problem": "2 + 2", "answer": 4, "response": "4"}])
    assert tersely.assess("judge", rows, model=mock(lambda body: ruling).url).scores == [score]


def test_monte_carlo_finds_the_step_after_which_rollouts_fail(mock):
    server = mock(lambda body: "3 * 3 = 9" if "= 3 |" in lead(body) else "5 + 1 = 6")
    rows = [SOLUTIONS[0], {"problem": "1 2 3 -> 9", "steps": ["3 + 2 = 5 | 1", "5 + 1 = 6"], "label": 0}]
    assert tersely.assess("monte-carlo", write(rows), model=server.url, task="game-of-x").f1 == 1


def test_feedback_is_mixed_into_step_values():
    values, view = Reward(0.5, [0.4, 0.6], 0.4), Score(1.0, [0.25, 1.0])
    assert RewardConfig(feedback_share=1).blend(values, view) == (
        0.25,
        pytest.approx([-0.5, 1.0]),
        pytest.approx(0.25),
    )
    assert RewardConfig().blend(values, Score(0.0)).steps == pytest.approx([-0.3, -0.2])


def test_a_recipe_can_name_a_scorer_for_rl(tiny_run, tiny_scorer):
    Path("rl.toml").write_text(
        "max_tokens = 40\ntemperatures = [1.0]\nproblems = { train = 400, validation = 1, test = 1 }\n"
        "[stages.rl]\nkind = 'rl'\nupdates = 20\nbatch = 16\nkl = 0\nscratch_rate = 0.002\n"
        f"feedback_share = 1\nfeedback = '{tiny_scorer}'"
    )
    tersely.train("rl.toml", model=tiny_run / "models/cot-sft", out="run")
    scores = [row["score"] for row in Run(Path("run")).metrics()]
    assert sum(scores[-5:]) > sum(scores[:5])
