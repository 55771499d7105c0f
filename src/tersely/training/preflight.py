"""Sample a model before training it: set the length limit, choose LoRA, and say what the run will cost."""

import math
import time
from statistics import fmean

import numpy as np
import psutil
import torch

from tersely.core.decoding import MAX_TOKENS
from tersely.core.errors import InputError
from tersely.core.progress import note, progress
from tersely.core.records import Episode
from tersely.core.results import Preflight
from tersely.data.splits import Splits
from tersely.inference.engine import CPU_BATCH_BYTES
from tersely.models.logprobs import ACTIVATION_FLOATS
from tersely.models.quantized import LARGE
from tersely.training.context import StageContext
from tersely.training.gradients import forward
from tersely.training.recipe import Recipe
from tersely.training.rl.rollouts import sample_episodes
from tersely.training.stage import EnvConfig

PROBLEMS, SAMPLES = 24, 4
CUT = 0.05  # the share of responses that the limit on training samples may cut
HEADROOM = 1.25
SOLVED_AT_LEAST = 2  # problems
LORA_RANK = 16
USABLE = 0.8  # of the machine's memory


def preflight(context: StageContext, recipe: Recipe, splits: Splits) -> Preflight:
    temperatures = [own for stage in recipe.stages.values() if (own := getattr(stage, "temperature", None))]
    problems = [problem for problem in splits["train"][:PROBLEMS] for _ in range(SAMPLES)]
    lora, gigabytes = _fit_memory(context, recipe)
    began, decoding = time.monotonic(), context.model.metadata.decoding([*temperatures, 1.0][0])
    seeded = [(problem, seed) for seed, problem in enumerate(problems)]
    with progress("preflight", len(context.distributed.share(seeded))) as advance:
        episodes = sample_episodes(context, seeded, decoding, EnvConfig(), advance=advance)
    seconds_each = (time.monotonic() - began) / len(episodes)
    lengths, finished = [e.length for e in episodes], [e.length for e in episodes if e.trajectory.finished]
    if (solved := len({episode.problem for episode in episodes if episode.correct})) < SOLVED_AT_LEAST:
        raise InputError(
            f"the model solved {solved} of {len(problems) // SAMPLES} problems in {SAMPLES} tries each "
            f"({1 - len(finished) / len(lengths):.0%} of tries were cut off), too few to learn from. Give "
            "easier problems or a stronger model, and check that --task and the gold answers fit the file"
        )
    limit = 32 * math.ceil(HEADROOM * np.quantile(finished or lengths, 1 - CUT) / 32)
    most = min(context.model.context, MAX_TOKENS)
    plan = Preflight(
        max_tokens=recipe.max_tokens if isinstance(recipe.max_tokens, int) else min(limit, most),
        lora=lora,
        accuracy=fmean(episode.correct for episode in episodes),
        mean_tokens=fmean(lengths),
        minutes=_minutes(context, recipe, splits, episodes, seconds_each, solved * SAMPLES / len(problems)),
        gigabytes=gigabytes,
    )
    return context.distributed.gather(plan)[0]


def announce(plan: Preflight) -> None:
    method = f"LoRA of rank {plan.lora}" if plan.lora else "full fine-tuning"
    note(
        f"preflight: {plan.accuracy:.0%} correct in {plan.mean_tokens:,.0f} tokens; training samples "
        f"may take {plan.max_tokens:,}. With {method}, expect about {plan.gigabytes:.1f} GB and "
        f"{math.ceil(plan.minutes):,} minutes, less as responses shrink"
    )


def _fit_memory(context: StageContext, recipe: Recipe) -> tuple[int, float]:
    """The LoRA rank, or 0, and the gigabytes that each process will then need."""
    (device, dtype, int8), size = context.model.placement, context.distributed.size
    count, shards = context.model.network.num_parameters(), size if recipe.parallel == "fsdp" else 1
    if device.type == "cuda":
        working = (memory := torch.cuda.get_device_properties(device).total_memory) / 3
    else:
        memory = psutil.virtual_memory().total / size
        working = max(4 * ACTIVATION_FLOATS, CPU_BATCH_BYTES / (1 if int8 else 2)) + 8e8
    # Weights, gradients and Adam's moments, and the sampler's copy unless it shares those weights.
    full = count * (16 / shards + dtype.itemsize * (shards > 1 or dtype != torch.float32)) + working
    frugal = count * dtype.itemsize * (1.1 + (shards > 1) / shards) + working
    if int8:  # a copy for each direction of a pass; full fine-tuning has one, for the sampler
        full, frugal = full + count, count * 2.1 + working
    whole = full < USABLE * memory and not (int8 and count >= LARGE)  # whose passes would be in fp32
    rank = recipe.lora if recipe.lora != "auto" else 0 if whole else LORA_RANK
    if (needed := frugal if rank else full) > memory:
        remedy = "use a smaller model" if rank else 'set lora = "auto"'
        raise InputError(f"training needs {needed / 1e9:.0f} GB of the {memory / 1e9:.0f} here; {remedy}")
    return rank, needed / 1e9


def _minutes(
    context: StageContext,
    recipe: Recipe,
    splits: Splits,
    episodes: list[Episode],
    sampling: float,
    solved: float,
) -> float:
    """If responses stayed as long as they are. `sampling` is the seconds for one."""
    context.model.network.to(context.model.placement.device)
    began, timed = time.monotonic(), [episode.tokens for episode in episodes[: 2 * SAMPLES]]
    forward(context, timed)
    tokens = [len(episode.tokens.prompt_ids) / SAMPLES + episode.length for episode in episodes]
    forward_seconds = (time.monotonic() - began) * fmean(tokens) / sum(tokens[: len(timed)])
    evaluated, seconds = sum(stage.evaluate for stage in recipe.stages.values()), 0.0
    validations = (evaluated + 1) * (1 if recipe.temperatures == "model" else len(recipe.temperatures))
    for stage in recipe.stages.values():
        sampled, passes = stage.work(solved)
        seconds += stage.updates * stage.batch * (sampled * sampling + passes * forward_seconds)
        validations += stage.checks or 0
    tests = evaluated + len(recipe.baselines)
    return (seconds + sampling * (validations * len(splits["validation"]) + tests * len(splits["test"]))) / 60
