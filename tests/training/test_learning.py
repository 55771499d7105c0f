import json
import random
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM
from twins import example

from tersely.core.trajectory import Tokens
from tersely.data.runs import Run
from tersely.inference.local import LocalSampler
from tersely.models.local import LocalModel
from tersely.models.lora import add_adapter
from tersely.tasks import draw_problems, load_task
from tersely.tasks.puzzles.styles import Style
from tersely.training import gradients
from tersely.training.context import StageContext
from tersely.training.gradients import sft_loss
from tersely.training.methods.dpo import DpoStage, DpoTrainer
from tersely.training.methods.rl import RlStage, RlTrainer
from tersely.training.methods.sft import SftStage, SftTrainer
from tersely.training.methods.star import StarStage
from tersely.training.optimizer import Muon, Optimizer
from tersely.training.rl.algorithms import ALGORITHMS

SAMPLING = {
    "temperature": 0.7,
    "max_tokens": 60,
    "updates": 30,
    "batch": 16,
    "samples": 8,
    "scratch_rate": 0.003,
}


@pytest.fixture
def context(tiny_run):
    model = LocalModel.load(tiny_run / "models/aot-sft", lora=0)
    task = load_task(model.metadata.task)
    return StageContext("s", LocalSampler(model), task, draw_problems(task, "train", 400), "seed")


def improvement(context, stage):
    """How much the mean score on the stage's own 16 problems rises."""
    context = replace(context, problems=context.problems[:16])
    probe = RlTrainer(RlStage(**SAMPLING | {"batch": 200}, kind="rl", kl=0, policy=0, drills=1), context)

    def score():
        metrics = next(probe.train_step(-1))
        context.model.network.zero_grad()
        return metrics["score"]

    before, trainer = score(), stage.trainer(context)
    optimizer = Optimizer(stage.optimizer, context, stage.updates, trainer.critic)
    for update in range(stage.updates):
        for _ in trainer.train_step(update):
            optimizer.step(update)
    return score() - before


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_raises_the_score(context, algorithm):
    stage = RlStage(**SAMPLING, kind="rl", algorithm=algorithm, kl=0.01)
    assert improvement(context, stage) > 0.15


def test_monte_carlo_values_alone_raise_the_score(context):
    stage = RlStage(
        **SAMPLING,
        kind="rl",
        kl=0,
        feedback="monte-carlo-1",
        feedback_share=1,
    )
    assert improvement(context, stage) > 0.1


def test_star_dpo_and_lora_raise_the_score(context, tiny_run):
    def fresh():
        return replace(context, sampler=LocalSampler(LocalModel.load(tiny_run / "models/aot-sft", lora=0)))

    assert improvement(fresh(), StarStage(**SAMPLING, kind="star")) > 0.15
    assert improvement(fresh(), DpoStage(**SAMPLING, kind="dpo")) > 0.15
    add_adapter(context.model.network, 8, seed=0)
    assert improvement(context, RlStage(**SAMPLING, kind="rl", kl=0.01)) > 0.15


def test_an_entropy_bonus_is_paid_only_below_its_target(context):
    def gradient(**settings):
        context.model.network.zero_grad()
        metrics = next(RlTrainer(RlStage(**SAMPLING, kind="rl", kl=0, **settings), context).train_step(0))
        return metrics["entropy"], context.model.network.get_input_embeddings().weight.grad.clone()

    entropy, plain = gradient()
    assert gradient(entropy=1, entropy_target=entropy / 2)[1].equal(plain)
    assert not gradient(entropy=1, entropy_target=entropy * 2)[1].allclose(plain)


def test_dapo_samples_again_until_its_batch_has_signal(context):
    tokens, signal = {}, {}
    for algorithm in ("grpo", "dapo"):
        stage = RlStage(**SAMPLING | {"samples": 2}, kind="rl", algorithm=algorithm, kl=0)
        metrics = next(RlTrainer(stage, context).train_step(0))
        tokens[algorithm], signal[algorithm] = metrics["sampled_tokens"], metrics["signal"]
    assert tokens["dapo"] > tokens["grpo"] and signal["dapo"] > signal["grpo"]


def test_dpos_gradient_is_that_of_its_plain_loss(context, tiny_run):
    pairs = [
        (example([3, 4], [5, 6]), example([3, 4], [7, 8, 9])),
        (example([9], [4]), example([9], [5, 5])),
    ]
    trainer = DpoTrainer(DpoStage(kind="dpo", beta=0.5, imitation=0), context)
    reference, network = (AutoModelForCausalLM.from_pretrained(tiny_run / "models/aot-sft") for _ in range(2))
    for each in (network, context.model.network):
        each.get_input_embeddings().weight.data *= 1.05

    def logp(network, each):
        ids = torch.tensor([each.prompt_ids + each.ids])
        return network(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[-len(each.ids) :].sum()

    ratios = torch.stack([logp(network, e) - logp(reference, e).detach() for pair in pairs for e in pair])
    (plain := torch.log(1 + torch.exp(-0.5 * (ratios[::2] - ratios[1::2]))).mean()).backward()
    assert trainer.dpo_loss(pairs)["loss"] == pytest.approx(plain.item(), abs=1e-4)
    for ours, theirs in zip(context.model.network.parameters(), network.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-3, rtol=1e-2)


def test_sampler_policy_and_reference_share_the_temperature(context):
    metrics = next(RlTrainer(RlStage(kind="rl", temperature=0.6), context).train_step(0))
    assert metrics["kl"] == pytest.approx(0, abs=1e-6)
    assert metrics["sampler_gap"] < 1e-4


@pytest.mark.parametrize("narrow", [0, 192])
def test_the_supervised_loss_is_plain_cross_entropy_on_taught_tokens(context, tiny_run, narrow, monkeypatch):
    rng = random.Random(0)
    examples = context.demonstrate(Style(style="drill"), context.problems[:20], rng)
    examples += context.demonstrate(Style(length=9), context.problems[:40], rng)
    width = max(len(e.prompt_ids + e.ids) for e in examples)
    ids, labels = (
        torch.zeros(len(examples), width, dtype=torch.long),
        torch.full((len(examples), width), -100),
    )
    for row, (prompt, response, loss_mask, _) in enumerate(examples):
        ids[row, : len(prompt + response)] = torch.tensor(prompt + response)
        for at in (at for at, learnt in enumerate(loss_mask) if learnt):
            labels[row, len(prompt) + at] = response[at]
    network = AutoModelForCausalLM.from_pretrained(tiny_run / "models/aot-sft")
    plain = network(ids, labels=labels).loss
    plain.backward()
    monkeypatch.setattr(gradients, "NARROW", narrow)  # two passes at once, or one after another
    assert sft_loss(context, examples)["loss"] == pytest.approx(plain.item(), rel=1e-3)
    for ours, theirs in zip(context.model.network.parameters(), network.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-4, rtol=1e-2)
    assert examples[-1].ids[-1] == context.model.renderer.tokenizer.eos_token_id


def test_long_traces_are_left_out_and_counted_never_cut(context, capsys):
    context.model.metadata = context.model.metadata.model_copy(update={"max_tokens": 90})
    trainer = SftTrainer(SftStage(kind="sft", length=8, spread=3, traces=200), context)
    assert f"left out {200 - len(trainer.examples)} of 200" in capsys.readouterr().err
    assert all(
        e.ids[-1] == context.model.renderer.tokenizer.eos_token_id and len(e.ids) <= 90
        for e in trainer.examples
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
    joined = Tokens([1, 2], [3, 4], b"\0\1").then(Tokens([5, 6], [7, 8, 9], b"\1\0\1"))
    assert joined[:3] == ([1, 2], [3, 4, 5, 6, 7, 8, 9], bytes([0, 1, 0, 0, 1, 0, 1]))


def test_only_a_drill_of_several_tries_gives_up(context):
    end = context.model.renderer.tokenizer.eos_token_id
    stops = {
        tries: {e.ids[-1] == end for e in context.demonstrate(style, context.problems, random.Random(0))}
        for tries in (1, 3)
        for style in [Style(style="drill", tries=tries)]
    }
    assert stops == {1: {True, False}, 3: {True}}


def test_warmup_and_clipping_are_the_recipes_own(context):
    stage = SftStage(kind="sft", style="cot", batch=4, updates=100, warmup=50, max_grad_norm=1e-3)
    optimizer, stepped = Optimizer(stage.optimizer, context, 100), []
    optimizer.optimizers[0].register_step_pre_hook(
        lambda *_: stepped.append(torch.cat([weight.grad.flatten() for weight in optimizer.trained]).norm())
    )
    next(stage.trainer(context).train_step(0))
    assert optimizer.step(4)["grad_norm"] > 0.01 and stepped == [pytest.approx(1e-3, rel=1e-2)]
    assert optimizer.groups[0]["lr"] == pytest.approx(0.005 * 5 / 50)


def test_a_run_keeps_some_rollouts_with_their_scores(tiny_run):
    rows = list(map(json.loads, (tiny_run / "rollouts/aot-o3.jsonl").read_text().splitlines()))
    assert {row["update"] for row in rows} == set(range(1, 11)) and len(rows) == 40
    assert all((row["score"] > -1) == (row["status"] == "correct") and row["response"] for row in rows)
    assert all(row["grad_norm"] > 0 for row in Run(tiny_run).metrics())
