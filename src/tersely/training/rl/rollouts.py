"""Sample groups of episodes and grade them: the first half of every stage that learns from a model."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from tersely.core.concurrency import together, wait_for
from tersely.core.decoding import Decoding
from tersely.core.errors import Overflow
from tersely.core.records import UNJUDGED, Episode, Problem, Trace
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext, derive_seed
from tersely.inference.episodes import play
from tersely.inference.local import LocalSampler
from tersely.inference.sampler import Request, using
from tersely.rewards.scorers import Score, Scorer
from tersely.tasks import Task
from tersely.tasks.envs import ENVS, Env
from tersely.training.context import StageContext
from tersely.training.stage import EnvConfig, Logs, SamplingStage

Group = list[Episode]  # one problem's


def training_decoding(context: StageContext, stage: SamplingStage) -> Decoding:
    return context.model.metadata.decoding(stage.temperature, stage.max_tokens or context.limit)


def sample_groups(
    context: StageContext,
    stage: SamplingStage,
    rng: random.Random,
    teacher: LocalSampler | None = None,
    config: EnvConfig | None = None,
) -> list[Group]:
    """`stage.batch` problems, played by the model as it stands, or by a teacher."""
    problems, decoding = rng.choices(context.problems, k=stage.batch), training_decoding(context, stage)
    seeded = [(problem, rng.getrandbits(63)) for problem in problems for _ in range(stage.samples)]
    episodes = sample_episodes(context, seeded, decoding, config or stage.played, teacher)
    context.shown = [(episode, math.nan) for episode in episodes[: stage.samples]]
    return [episodes[start : start + stage.samples] for start in range(0, len(episodes), stage.samples)]


def sample_episodes(
    context: StageContext,
    seeded: Sequence[tuple[Problem, int]],
    decoding: Decoding,
    config: EnvConfig,
    teacher: LocalSampler | None = None,
    advance: Callable[[], None] = lambda: None,
) -> list[Episode]:
    """Each is played and graded by one process only, since a grader's time limit could fall differently."""
    task, sampler = context.task, teacher or context.sampler
    if not teacher:
        sampler.sync_weights()

    async def generate(request: Request) -> Trajectory:
        trajectory = await sampler.generate(request)
        advance()
        return trajectory

    async def work(own: Sequence[tuple[Problem, int]]) -> list[Episode]:
        requests, envs, metadata = list[Request](), list[Env](), sampler.metadata
        for problem, seed in own:
            request = Request.of(metadata, task, blind := task.blind(problem), seed)
            requests.append(
                request._replace(temperature=decoding.temperature, max_tokens=decoding.max_tokens)
            )
            envs.append(ENVS[config.env](task, blind, request.chat, config.max_turns, not metadata.scratch))
        async with using(sampler, {}):
            trajectories = await play(envs, requests, lambda turn: together(map(generate, turn)))
        return [_graded(task, *each) for each in zip((p for p, _ in own), envs, trajectories, strict=True)]

    return context.distributed.map(lambda own: wait_for(work(own)), seeded)


def _graded(task: Task, problem: Problem, env: Env, trajectory: Trajectory) -> Episode:
    """By its last attempt. One of several turns has no single trace, so it is charged by the token."""
    first, last = env.attempts[0], env.attempts[-1]
    opening = Episode(problem, first, task.judge(problem, first))
    if last is trajectory and env.max_turns == 1:
        return opening
    verdict = opening.verdict if last is first else task.judge(problem, last)
    return Episode(problem, trajectory, replace(verdict, trace=Trace([], [], 0)), opening)


def score_groups(
    scorer: Scorer,
    context: StageContext,
    stage: SamplingStage,
    groups: Sequence[Group],
    sampler: LocalSampler,
) -> list[list[Score]]:
    """Unlike a strategy's, these contexts hold the gold answer, so that rollouts can be graded."""
    decoding = training_decoding(context, stage)

    async def score(group: Group) -> list[Score]:
        seed = derive_seed(*(token for episode in group for token in episode.tokens.ids))
        try:
            solving = SolverContext(sampler, context.task, group[0].problem, decoding, seed)
            return await scorer.score(solving, [episode.trajectory for episode in group])
        except Overflow:
            return [Score(math.nan)] * len(group)

    async def work(own: Sequence[Group]) -> list[list[Score]]:
        async with using(sampler, {}):
            return await together(map(score, own))

    return context.distributed.map(lambda own: wait_for(work(own)), groups)


def describe(task: Task, groups: Sequence[Group]) -> Logs:
    episodes = [episode for group in groups for episode in group]
    tokens, traces = sum(each.length for each in episodes), [each.verdict.trace for each in episodes]
    logs = {
        "accuracy": fmean([each.correct for each in episodes if each.verdict.status != "error"] or [0]),
        "tokens": tokens / len(episodes),
        "entropy": -sum(sum(episode.tokens.logprobs) for episode in episodes) / tokens,
        "sampled_tokens": tokens,
    }
    if gains := [episode.correct - episode.first.correct for episode in episodes if episode.first]:
        logs["wrong_to_right"], logs["right_to_wrong"] = (gains.count(each) / len(gains) for each in (1, -1))
    elif task.unit == "steps":
        logs |= {"steps": fmean(t.length for t in traces), "backtracks": fmean(t.backtracks for t in traces)}
    return logs


def ranked(group: Group) -> Group:
    """From the shortest correct episode to the longest wrong one. Ungraded ones are left out."""
    graded = [episode for episode in group if episode.verdict.status not in UNJUDGED]
    return sorted(graded, key=lambda episode: (not episode.correct, episode.length))
