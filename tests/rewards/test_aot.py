import math
import random

import pytest
from twins import example

from tersely.core.records import Episode, Trace, Verdict
from tersely.core.trajectory import Trajectory, Turn
from tersely.rewards.aot import Reward
from tersely.rewards.config import RewardConfig
from tersely.tasks import load_task
from tersely.tasks.puzzles.replay import replay
from tersely.training.rl.algorithms import leave_one_out
from tersely.training.rl.policy_gradient import spread_over_tokens


def verdict(steps, path, stray=0):
    return Verdict("correct" if path else "wrong", None, "", Trace([None] * steps, list(path), stray))


def aot(config, verdict):
    return config.aot(load_task("game-of-x"), verdict, 1, 1)


def test_the_papers_values():
    reward = RewardConfig(centre_kappa=False)
    values = aot(reward, verdict(5, [1, 3, 4]))
    assert values.steps == pytest.approx([0.9, 1.1, 0.9, 1.1, 1.1])
    assert values.score == pytest.approx(1.02)
    assert aot(reward, verdict(100, [99])).steps[0] == -0.5
    assert aot(reward, verdict(2, [])) == (-1, [-1, -1], -1)


def test_centred_kappa_shares_out_the_score():
    values = aot(RewardConfig(), verdict(4, [1, 2, 3], stray=1))
    assert (values.score, values.stray) == pytest.approx((0.9, 0.78))
    assert values.steps == pytest.approx([0.78, 0.98, 0.98, 0.98])


def test_a_longer_correct_trace_never_scores_higher():
    paper = RewardConfig(centre_kappa=False)
    assert aot(paper, verdict(7, range(7))).score > aot(paper, verdict(6, range(3))).score
    rng = random.Random(0)
    for _ in range(500):
        reward = RewardConfig(alpha=rng.random() / 10, kappa=rng.random())
        short, long = sorted(rng.sample(range(1, 90), 2))
        scores = [aot(reward, verdict(n, range(rng.randint(1, n)))).score for n in (short, long)]
        assert scores[0] >= scores[1] > -1


def test_hand_computed_advantages():
    group = [aot(RewardConfig(), v) for v in (verdict(2, [0, 1]), verdict(4, [2, 3]), verdict(3, []))]
    short, long, wrong = leave_one_out(group)  # their scores are 0.96, 0.92 and -1
    assert short.steps == pytest.approx([1.0, 1.0])
    assert long.steps == pytest.approx([0.84, 0.84, 1.04, 1.04])
    assert wrong.steps == pytest.approx([-1.94] * 3)


def test_alpha_survives_in_an_all_correct_group():
    for alpha in (0.01, 0.05):
        group = [aot(RewardConfig(alpha=alpha), verdict(n, [0])) for n in (2, 6)]
        assert leave_one_out(group)[0].score == pytest.approx(4 * alpha)


def test_equal_and_missing_rewards():
    assert leave_one_out([aot(RewardConfig(), verdict(4, [3]))] * 3) == [None] * 3
    first, missing, _ = leave_one_out([Reward(score, [], 0) for score in (1, math.nan, 0.25)])
    assert (first.score, missing) == (0.75, None)


def test_tokens_take_their_steps_advantage():
    task = load_task("game-of-x")
    text = "2 + 1 = 3 | 3\nhm\n3 * 3 = 9\n"
    trace = replay(task, task.read_problem("1 2 3 -> 9"), text)
    assert spread_over_tokens(Reward(0, [5, 7], -1), trace, text, [0, 0, 1, 2, 2, 3]) == [5, 5, -1, 7, 7, 7]


def test_summed_values_pay_for_padding():
    group = [
        Episode(None, Trajectory((Turn.parse("", tokens=example([], [0])),)), verdict(steps, range(4)))
        for steps in (4, 8)
    ]
    mean, summed = (RewardConfig(summed=s).compute(load_task("game-of-x"), group, 99) for s in (False, True))
    assert [each.score for each in mean + summed] == pytest.approx([0.92, 0.84, 3.68, 6.72])
