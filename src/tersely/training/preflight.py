"""Sample a model before training it: set the length limit, choose LoRA, and say what the run will cost."""

import math
import time
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import psutil
import torch

from tersely.core.decoding import MAX_TOKENS, PLAIN
from tersely.core.errors import InputError
from tersely.core.progress import note, progress
from tersely.core.records import Problem, Rollout
from tersely.core.results import Preflight
from tersely.models.local import CPU_BATCH_BYTES, LocalModel
from tersely.models.scoring import PASS_FLOATS
from tersely.tasks import Task
from tersely.tasks.verdicts import judge
from tersely.training.gradients import read_all
from tersely.training.problems import Splits
from tersely.training.recipe import Recipe, RlStage, SamplingStage, StarStage, TwoAttemptStage

PROBLEMS, SAMPLES = 24, 4
CUT = 0.05  # the share of responses that the limit on training samples may cut
HEADROOM = 1.25
SOLVED_AT_LEAST = 2  # problems
LORA_RANK = 16
USABLE = 0.8  # of the machine's memory


def preflight(model: LocalModel, recipe: Recipe, task: Task, splits: Splits) -> Preflight:
    stages = [stage for stage in recipe.stages.values() if isinstance(stage, SamplingStage)]
    problems = [problem for problem in splits["train"][:PROBLEMS] for _ in range(SAMPLES)]
    lora, gigabytes = _fit_memory(model, recipe)
    began = time.monotonic()
    rollouts = _sample(model, task, problems, stages[0].temperature if stages else 1.0)
    seconds_each = (time.monotonic() - began) / len(rollouts)
    right = [
        judge(task, p, r.text, r.finish_reason).status == "correct"
        for p, r in zip(problems, rollouts, strict=True)
    ]
    right, lengths = model.world.gather(right)[0], [len(rollout.ids) for rollout in rollouts]
    solved = len({problem for problem, correct in zip(problems, right, strict=True) if correct})
    if solved < SOLVED_AT_LEAST:
        cut = fmean(rollout.finish_reason == "length" for rollout in rollouts)
        raise InputError(
            f"the model solved {solved} of {len(problems) // SAMPLES} problems in {SAMPLES} tries each "
            f"({cut:.0%} of tries were cut off), which is too few to learn from. Give easier problems or a "
            "stronger model, and check that --task and the gold answers fit the file"
        )
    finished = [len(rollout.ids) for rollout in rollouts if rollout.finish_reason == "stop"]
    limit = 32 * math.ceil(HEADROOM * np.quantile(finished or lengths, 1 - CUT) / 32)
    plan = Preflight(
        max_tokens=recipe.max_tokens
        if isinstance(recipe.max_tokens, int)
        else min(limit, model.context, MAX_TOKENS),
        lora=lora,
        accuracy=fmean(right),
        mean_tokens=fmean(lengths),
        minutes=_minutes(model, recipe, splits, rollouts, seconds_each, solved * SAMPLES / len(problems)),
        gigabytes=gigabytes,
    )
    return model.world.gather(plan)[0]


def announce(plan: Preflight) -> None:
    method = f"LoRA of rank {plan.lora}" if plan.lora else "full fine-tuning"
    note(
        f"preflight: {plan.accuracy:.0%} correct in {plan.mean_tokens:,.0f} tokens; training samples "
        f"may take {plan.max_tokens:,}. With {method}, expect about {plan.gigabytes:.1f} GB and "
        f"{math.ceil(plan.minutes):,} minutes, less as responses shrink"
    )


def _sample(model: LocalModel, task: Task, problems: Sequence[Problem], temperature: float) -> list[Rollout]:
    requests = [model.card.request(task, task.blind(problem), seed) for seed, problem in enumerate(problems)]
    with progress("preflight", len(requests)) as advance:
        return model.generate(requests, model.card.decoding(temperature), advance)


def _fit_memory(model: LocalModel, recipe: Recipe) -> tuple[int, float]:
    """The LoRA rank, or 0, and the gigabytes that each process will then need."""
    network, size = model.network, model.world.size
    count, on_gpu = network.num_parameters(), network.device.type == "cuda"
    if on_gpu:
        memory = torch.cuda.get_device_properties(network.device).total_memory
        working = memory / 3
    else:
        memory, working = (
            psutil.virtual_memory().total / size,
            max(4 * PASS_FLOATS, CPU_BATCH_BYTES / 2) + 8e8,
        )
    # Weights, gradients and Adam's moments. A GPU also holds the reference, and FSDP a copy to sample from.
    full = count * ((4 + 16 / size if recipe.parallel == "fsdp" else 16) + 4 * on_gpu) + working
    frugal = 1.1 * count * network.dtype.itemsize + working
    rank = recipe.lora if recipe.lora != "auto" else 0 if full < USABLE * memory else LORA_RANK
    if (needed := frugal if rank else full) > memory:
        remedy = "use a smaller model" if rank else 'set lora = "auto"'
        raise InputError(f"training needs {needed / 1e9:.0f} GB of the {memory / 1e9:.0f} here; {remedy}")
    return rank, needed / 1e9


def _minutes(
    model: LocalModel, recipe: Recipe, splits: Splits, rollouts: list[Rollout], sampling: float, solved: float
) -> float:
    """If responses stayed as long as they are. `sampling` is the seconds for one."""
    began, timed = time.monotonic(), rollouts[: 2 * SAMPLES]
    read_all(model, model.network, timed, PLAIN, lambda reading: reading.logp)
    tokens = [len(rollout.prompt_ids) / SAMPLES + len(rollout.ids) for rollout in rollouts]
    reading = (time.monotonic() - began) * fmean(tokens) / sum(tokens[: len(timed)])
    evaluated = sum(stage.evaluate for stage in recipe.stages.values())
    validations, seconds = (
        (evaluated + 1) * (1 if recipe.temperatures == "model" else len(recipe.temperatures)),
        0.0,
    )
    for stage in recipe.stages.values():
        sampled, passes = 0, 3.0  # for each of the batch's problems; a backward pass costs two
        if isinstance(stage, SamplingStage):
            sampled = stage.samples * stage.attempts
            passes = sampled * (3 + bool(stage.kl)) if isinstance(stage, RlStage | TwoAttemptStage) else 10
            passes = 3 * solved if isinstance(stage, StarStage) else passes
        seconds += stage.updates * stage.batch * (sampled * sampling + passes * reading)
        validations += stage.checks or 0
    measured = validations * len(splits["validation"]) + (evaluated + len(recipe.baselines)) * len(
        splits["test"]
    )
    return (seconds + measured * sampling) / 60
