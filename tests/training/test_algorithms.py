"""Every algorithm and reward, on figures worked out by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from twins import example

from tersely.core.decoding import Decoding
from tersely.core.errors import InputError
from tersely.core.records import Episode, Problem, Trace, Verdict
from tersely.core.trajectory import Trajectory, Turn
from tersely.rewards.config import RewardConfig
from tersely.rewards.length import LENGTH_REWARDS, Outcome
from tersely.tasks import load_task
from tersely.training.rl import policy_gradient as policy
from tersely.training.rl.losses import entropy_loss, importance_weights, kl_loss, policy_loss, preference_loss
from tersely.training.selection import Check, choose, due, trades_accuracy

MATH = load_task("math")


def episode(status, tokens, text="x"):
    written = example([1], [2] * tokens)._replace(logprobs=[-1.0] * tokens)
    return Episode(
        Problem("1 + 1", "2"),
        Trajectory((Turn.parse(text, tokens=written),)),
        Verdict(status, None, "", Trace([], [], 1)),
    )


def weigh(algorithm, reference=None, critic=None, extra=()):
    """Scores 0.8, 0.6 and -1 for one problem, in 2, 4 and 2 tokens; and -1 three times for another."""
    renderer = SimpleNamespace(token_lines=lambda tokens: [0] * len(tokens.ids))
    context = SimpleNamespace(model=SimpleNamespace(renderer=renderer))
    gradient = policy.PolicyGradient(policy.LossConfig(kl=0), context, Decoding(max_tokens=10))
    gradient.config = policy.LossConfig(kl=0.5 if reference else 0, gae_lambda=0.95)
    gradient.algorithm, gradient.critic = policy.ALGORITHMS[algorithm], critic
    if reference:
        gradient.reference = SimpleNamespace(
            logprobs=lambda sequences, _: [torch.full((len(each.ids),), reference) for each in sequences]
        )
    groups = [
        [episode("correct", 2), episode("correct", 4), episode("wrong", 2), *extra],
        [episode("wrong", 1)] * 3,
    ]
    return gradient.advantages(groups, [RewardConfig(alpha=0.1).compute(MATH, group, 10) for group in groups])


DEVIATION = math.sqrt(((2 / 3) ** 2 + (7 / 15) ** 2 + (17 / 15) ** 2) / 2)
STANDARD = [2 / 3 / DEVIATION, 7 / 15 / DEVIATION, -17 / 15 / DEVIATION]


@pytest.mark.parametrize(
    ("algorithm", "advantages", "weights"),
    [
        ("rloo", [1.0, 0.7, -1.7], [1 / 11] * 3),
        ("grpo", STANDARD, [1 / 12, 1 / 24, 1 / 12]),
        ("dr-grpo", [2 / 3, 7 / 15, -17 / 15], [1 / 60] * 3),
        ("dapo", STANDARD, [1 / 11] * 3),
    ],
)
def test_group_advantages_and_weights(algorithm, advantages, weights):
    batch = weigh(algorithm)
    assert [each[0] for each in batch.columns["advantage"]] == pytest.approx(advantages, abs=1e-5)
    assert [each[0] for each in batch.columns["weight"]] == pytest.approx(weights)


def whitened(values):
    return pytest.approx((np.array(values) - np.mean(values)) / np.std(values), abs=1e-5)


def test_reinforce_plus_plus_charges_each_token_the_kl_that_follows():
    advantages = weigh("reinforce++", reference=-1.2).columns["advantage"]  # 0.5 x 0.2 a token
    assert np.concatenate(advantages) == whitened(
        [0.6, 0.7, 0.2, 0.3, 0.4, 0.5, -1.2, -1.1, -1.1, -1.1, -1.1]
    )


def test_ppo_takes_the_critics_estimates_off_its_returns(monkeypatch):
    monkeypatch.setattr(
        policy, "forward", lambda _, rollouts, **__: [torch.full((len(r.ids),), 0.5) for r in rollouts]
    )
    columns = weigh("ppo", critic=object()).columns
    gains = [0.285, 0.3, 0.0857375, 0.09025, 0.095, 0.1, -1.425, -1.5, -1.5, -1.5, -1.5]
    assert np.concatenate(columns["advantage"]) == whitened(gains)
    assert np.concatenate(columns["returns"]) == pytest.approx([0.8] * 2 + [0.6] * 4 + [-1] * 5)


@pytest.mark.parametrize(
    ("algorithm", "expected"), [("ppo", [-1.2, -0.5, 1.25, 0.8]), ("dapo", [-1.25, -0.5, 1.25, 0.8])]
)
def test_clipping(algorithm, expected):
    ratios, advantages = torch.tensor([1.25, 0.5, 1.25, 0.5]), torch.tensor([1.0, 1, -1, -1])
    losses, held = policy_loss(ratios.log(), torch.zeros(4), advantages, policy.ALGORITHMS[algorithm].clip)
    assert losses.tolist() == pytest.approx(expected)
    assert held.tolist() == [algorithm == "ppo", False, False, True]


def test_kl_and_preference_losses():
    policy, reference = torch.tensor([0.5]).log(), torch.tensor([0.25]).log()
    assert kl_loss(policy, reference, "k3").item() == pytest.approx(0.5 + math.log(2) - 1)
    assert kl_loss(policy, reference, "k1").item() == pytest.approx(math.log(2) ** 2 / 2)
    assert preference_loss(torch.tensor([0, 10 * math.log(3)]), 0.1).tolist() == pytest.approx(
        [math.log(2), math.log(4 / 3)]
    )


def test_the_entropy_bonus_has_the_entropys_gradient_on_average():
    logp = (logits := torch.tensor([1.0, 0, -2], requires_grad=True)).log_softmax(0)
    entropy = -(logp.exp() * logp).sum()
    sampled = (logp.exp().detach() * entropy_loss(logp, entropy.item())).sum()
    torch.testing.assert_close(
        *(torch.autograd.grad(x, logits, retain_graph=True) for x in (sampled, -entropy))
    )


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("kimi", [1.5, 0.7, 0, -0.5]),
        ("arora", [1 - 0.1 / (1 + math.e), 1 - 0.1 / (1 + 1 / math.e), 0, 0]),
        ("l1", [0.985, 0.997, -0.015, 0]),
        ("cosine", [1.5, 1.024472, -5, -10]),
        ("overlong", [1, 0.5, 0, -1]),
        ("none", [1, 1, 0, 0]),
    ],
)
def test_length_rewards(name, scores):
    group = [Outcome(True, 50), Outcome(True, 90), Outcome(False, 50), Outcome(False, 100, truncated=True)]
    assert LENGTH_REWARDS[name](group, 100) == pytest.approx(scores, abs=1e-6)


def test_for_free_text_a_correct_response_at_the_limit_scores_beta():
    group = [episode("correct", 100), episode("correct", 200), episode("truncated", 200), episode("error", 5)]
    scores = [each.score for each in RewardConfig().compute(MATH, group, 200)]
    assert scores == pytest.approx([0.25, -0.5, -1, math.nan], nan_ok=True)


def test_format_and_own_rewards_are_added(tmp_path):
    (path := tmp_path / "own.py").write_text(
        "def f(response, answer, tokens, **_):\n"
        "    return None if tokens == 3 else int(answer) / len(response)"
    )
    reward = RewardConfig(length_reward="none", format_reward=0.25, reward=f"{path}:f")
    group = [episode("correct", 1, "Answer: 22"), episode("wrong", 1, "five"), episode("wrong", 3)]
    assert [each.score for each in reward.compute(MATH, group, 9)] == pytest.approx(
        [1.45, 0.5, math.nan], nan_ok=True
    )
    with pytest.raises(InputError, match="ZeroDivisionError"):
        reward.compute(MATH, [episode("wrong", 1, "")], 9)


def test_the_state_handed_back_is_the_shortest_that_keeps_its_accuracy():
    def check(update, right, length):
        return Check(update, [1.0] * right + [0.0] * (100 - right), length)

    checks = [check(0, 60, 100), check(1, 62, 70), check(2, 60, 50), check(3, 57, 30)]

    def chosen(checks, tolerance):
        return choose(checks, tolerance, lambda update, _: checks[update].correct).update

    assert chosen(checks, 0.01) == 2 and chosen(checks, 0.05) == 3
    assert not trades_accuracy(checks, 0.01) and trades_accuracy([*checks, check(4, 40, 10)], 0.01)
    assert chosen([checks[0], check(1, 90, 60), check(2, 61, 50)], 0.01) == 1
    assert [update for update in range(11) if due(update, 10, 3)] == [0, 4, 7, 10]


def test_a_format_reward_gives_no_advantage_in_an_all_wrong_group():
    group = [episode("wrong", 1, "Answer: 22"), episode("wrong", 1, "five")]
    assert [each.score for each in RewardConfig(format_reward=0.25).compute(MATH, group, 9)] == [-1, -1]


def test_a_response_that_is_left_out_is_not_in_the_losses_average():
    assert weigh("rloo", extra=[episode("error", 50)]).columns["weight"][0][0] == 1 / 11


def test_truncated_importance_weights_give_the_trainers_own_gradient():
    """In expectation over the sampler's draws, until the cap bites."""
    logits, advantage = torch.tensor([1.0, 0, -2], requires_grad=True), torch.tensor([1.0, -1, 3])
    logp, sampler_logp = logits.log_softmax(0), torch.tensor([0.7, 0.2, -2.3]).log_softmax(0)
    losses = policy_loss(logp, logp.detach(), advantage, None)[0] * importance_weights(
        logp.detach(), sampler_logp, 2
    )
    expected, exact = sampler_logp.exp() @ losses, -logp.exp() @ advantage
    torch.testing.assert_close(
        *(torch.autograd.grad(x, logits, retain_graph=True) for x in (expected, exact))
    )
    assert importance_weights(torch.tensor([-1.0]), torch.tensor([-9.0]), 2) == 2
