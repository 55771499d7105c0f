import random
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from tersely.data.runs import Run
from tersely.models.local import LocalModel
from tersely.steps.styles import Style
from tersely.tasks import draw_problems, load_task
from tersely.training import gradients
from tersely.training.optimizer import Muon, Updater
from tersely.training.recipe import RlStage, SftStage
from tersely.training.rl import RlLearner
from tersely.training.sft import Course, Example, SftLearner, imitate, join


@pytest.fixture
def course(tiny_run):
    model = LocalModel.load(tiny_run / "models/aot-sft", trainable=True)
    task = load_task(model.card.task)
    return Course(model, task, draw_problems(task, "train", 400), "seed")


def test_rl_alone_raises_the_score(course):
    course = replace(course, problems=course.problems[:16])
    sampling = {"kind": "rl", "temperature": 0.7, "max_tokens": 60}
    stage = RlStage(**sampling, updates=40, batch=16, samples=8, kl=0.01, scratch_rate=0.003)
    probe = RlLearner(RlStage(**sampling, batch=200, kl=0), course)

    def score():
        metrics = next(probe.accumulate(-1))
        course.model.network.zero_grad()
        return metrics["score"]

    before = score()
    learner, updater = RlLearner(stage, course), Updater(course.model, stage, stage.updates)
    for update in range(stage.updates):
        for _ in learner.accumulate(update):
            updater.apply(update)
    assert score() > before + 0.2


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
