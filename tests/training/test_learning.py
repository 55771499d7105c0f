import random
from dataclasses import replace
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM

from tersely.data.runs import Run
from tersely.models.adapters import add_adapters
from tersely.models.local import LocalModel
from tersely.rewards.scorers import load_feedback
from tersely.tasks import draw_problems, load_task
from tersely.tasks.puzzles.styles import Style
from tersely.training import gradients
from tersely.training.algorithms import ALGORITHMS
from tersely.training.course import Course, Example
from tersely.training.dpo import DpoLearner
from tersely.training.optimizer import Muon, Updater
from tersely.training.recipe import DpoStage, RlStage, SftStage, StarStage
from tersely.training.rl import RlLearner
from tersely.training.sft import SftLearner, imitate, join
from tersely.training.star import StarLearner

SAMPLING = {
    "temperature": 0.7,
    "max_tokens": 60,
    "updates": 30,
    "batch": 16,
    "samples": 8,
    "scratch_rate": 0.003,
}


@pytest.fixture
def course(tiny_run):
    model = LocalModel.load(tiny_run / "models/aot-sft", trainable=True)
    task = load_task(model.card.task)
    return Course(model, task, draw_problems(task, "train", 400), "seed")


def improvement(course, stage, learner):
    """How much the mean score on the stage's own 16 problems rises."""
    course = replace(course, problems=course.problems[:16])
    probe = RlLearner(RlStage(**SAMPLING | {"batch": 200}, kind="rl", kl=0, policy=0, drills=1), course)

    def score():
        metrics = next(probe.accumulate(-1))
        course.model.network.zero_grad()
        return metrics["score"]

    before, learner = score(), learner(stage, course)
    updater = Updater(course.model, stage, stage.updates, learner.critic)
    for update in range(stage.updates):
        for _ in learner.accumulate(update):
            updater.apply(update)
    return score() - before


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_raises_the_score(course, algorithm):
    stage = RlStage(**SAMPLING, kind="rl", algorithm=algorithm, kl=0.01)
    assert improvement(course, stage, RlLearner) > 0.15


def test_monte_carlo_values_alone_raise_the_score(course):
    stage = RlStage(
        **SAMPLING,
        kind="rl",
        kl=0,
        feedback="monte-carlo-1",
        feedback_share=1,
    )
    assert improvement(course, stage, partial(RlLearner, feedback=load_feedback(stage.feedback))) > 0.1


def test_star_dpo_and_lora_raise_the_score(course, tiny_run):
    def fresh():
        return replace(course, model=LocalModel.load(tiny_run / "models/aot-sft", trainable=True))

    assert improvement(fresh(), StarStage(**SAMPLING, kind="star"), StarLearner) > 0.15
    assert improvement(fresh(), DpoStage(**SAMPLING, kind="dpo"), partial(DpoLearner, "dpo")) > 0.15
    add_adapters(course.model.network, 8, seed=0)
    assert improvement(course, RlStage(**SAMPLING, kind="rl", kl=0.01), RlLearner) > 0.15


def test_an_entropy_bonus_is_paid_only_below_its_target(course):
    def gradient(**settings):
        course.model.network.zero_grad()
        metrics = next(RlLearner(RlStage(**SAMPLING, kind="rl", kl=0, **settings), course).accumulate(0))
        return metrics["entropy"], course.model.network.get_input_embeddings().weight.grad.clone()

    entropy, plain = gradient()
    assert gradient(entropy=1, entropy_target=entropy / 2)[1].equal(plain)
    assert not gradient(entropy=1, entropy_target=entropy * 2)[1].allclose(plain)


def test_dapo_samples_again_until_its_batch_has_signal(course):
    tokens, signal = {}, {}
    for algorithm in ("grpo", "dapo"):
        stage = RlStage(**SAMPLING | {"samples": 2}, kind="rl", algorithm=algorithm, kl=0)
        metrics = next(RlLearner(stage, course).accumulate(0))
        tokens[algorithm], signal[algorithm] = metrics["sampled_tokens"], metrics["signal"]
    assert tokens["dapo"] > tokens["grpo"] and signal["dapo"] > signal["grpo"]


def test_dpos_gradient_is_that_of_its_plain_loss(course, tiny_run):
    pairs = [
        (Example([3, 4], [5, 6], []), Example([3, 4], [7, 8, 9], [])),
        (Example([9], [4], []), Example([9], [5, 5], [])),
    ]
    learner = DpoLearner("dpo", DpoStage(kind="dpo", beta=0.5, imitation=0), course)
    reference, network = (AutoModelForCausalLM.from_pretrained(tiny_run / "models/aot-sft") for _ in range(2))
    for each in (network, course.model.network):
        each.get_input_embeddings().weight.data *= 1.05

    def logp(network, example):
        ids = torch.tensor([example.prompt_ids + example.ids])
        return (
            network(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[-len(example.ids) :].sum()
        )

    ratios = torch.stack([logp(network, e) - logp(reference, e).detach() for pair in pairs for e in pair])
    (plain := torch.log(1 + torch.exp(-0.5 * (ratios[::2] - ratios[1::2]))).mean()).backward()
    assert learner._prefer(pairs)["loss"] == pytest.approx(plain.item(), abs=1e-4)
    for ours, theirs in zip(course.model.network.parameters(), network.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-3, rtol=1e-2)


def test_sampler_policy_and_reference_share_the_temperature(course):
    metrics = next(RlLearner(RlStage(kind="rl", temperature=0.6), course).accumulate(0))
    assert metrics["kl"] == pytest.approx(0, abs=1e-6)
    assert metrics["sampler_gap"] < 1e-4


@pytest.mark.parametrize("narrow", [0, 192])
def test_the_supervised_loss_is_plain_cross_entropy_on_taught_tokens(course, tiny_run, narrow, monkeypatch):
    rng = random.Random(0)
    examples = course.demonstrate(Style(style="drill"), course.problems[:20], rng)
    examples += course.demonstrate(Style(length=9), course.problems[:40], rng)
    width = max(len(e.prompt_ids + e.ids) for e in examples)
    ids, labels = (
        torch.zeros(len(examples), width, dtype=torch.long),
        torch.full((len(examples), width), -100),
    )
    for row, (prompt, response, untaught) in enumerate(examples):
        ids[row, : len(prompt + response)] = torch.tensor(prompt + response)
        for at in set(range(len(response))) - set(untaught):
            labels[row, len(prompt) + at] = response[at]
    network = AutoModelForCausalLM.from_pretrained(tiny_run / "models/aot-sft")
    plain = network(ids, labels=labels).loss
    plain.backward()
    monkeypatch.setattr(gradients, "NARROW", narrow)  # two passes at once, or one after another
    assert imitate(course.model, examples)["loss"] == pytest.approx(plain.item(), rel=1e-3)
    for ours, theirs in zip(course.model.network.parameters(), network.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-4, rtol=1e-2)
    assert examples[-1].ids[-1] == course.model.tokenizer.eos_token_id


def test_long_traces_are_left_out_and_counted_never_cut(course, capsys):
    course.model.card = course.model.card.model_copy(update={"max_tokens": 90})
    learner = SftLearner("s", SftStage(kind="sft", length=8, spread=3, traces=200), course, 0)
    assert f"left out {200 - len(learner.examples)} of 200" in capsys.readouterr().err
    assert all(
        e.ids[-1] == course.model.tokenizer.eos_token_id and len(e.ids) <= 90 for e in learner.examples
    )


def test_cot_gets_as_much_supervised_training(tiny_run):
    tokens = {stage.name: stage.supervised_tokens for stage in Run(tiny_run).summary().stages}
    assert 1 <= tokens["cot-sft"] / (tokens["aot-sft"] + tokens["aot-o3"]) < 1.05


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_matches_pytorchs(shape):
    torch.manual_seed(0)
    ours, theirs = ([torch.zeros(shape, requires_grad=True) for _ in range(2)] for _ in range(2))
    optimizers = Muon(ours, 0.1), torch.optim.Muon(theirs, lr=0.1, momentum=0.9, weight_decay=0)
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=0.005, rtol=0.02)  # theirs is bf16


def test_joined_examples_teach_neither_their_prompts_nor_their_slips():
    joined = join([Example([1, 2], [3, 4], [0]), Example([5, 6], [7, 8, 9], [1])])
    assert joined == ([1, 2], [3, 4, 5, 6, 7, 8, 9], [0, 2, 3, 5])


def test_only_a_drill_of_several_tries_gives_up(course):
    end = course.model.tokenizer.eos_token_id
    stops = {
        tries: {e.ids[-1] == end for e in course.demonstrate(style, course.problems, random.Random(0))}
        for tries in (1, 3)
        for style in [Style(style="drill", tries=tries)]
    }
    assert stops == {1: {True, False}, 3: {True}}
