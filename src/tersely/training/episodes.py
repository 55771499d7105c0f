"""Sample groups of responses and grade them: the first half of every stage that learns from a model."""

import math
import random
from collections.abc import Sequence
from statistics import fmean

from tersely.core.concurrency import together, wait_for
from tersely.core.errors import Overflow
from tersely.core.records import UNJUDGED, Problem, Reply, Rollout
from tersely.models.engine import Engine
from tersely.models.job import Job, derive_seed
from tersely.models.local import LocalModel
from tersely.rewards.scorers import Assessment, Feedback
from tersely.tasks import Puzzle
from tersely.tasks.verdicts import judge
from tersely.training.course import Course
from tersely.training.recipe import SamplingStage
from tersely.training.values import Episode

Group = list[Episode]  # one problem's responses


def sample_groups(
    course: Course, stage: SamplingStage, rng: random.Random, writer: LocalModel | None = None
) -> list[Group]:
    """`stage.batch` problems, answered by the course's model or by `writer`."""
    model, task, size = writer or course.model, course.task, stage.samples
    problems = [p for p in rng.choices(course.problems, k=stage.batch) for _ in range(size)]
    requests = [model.card.request(task, task.blind(problem), rng.getrandbits(63)) for problem in problems]
    rollouts = model.generate(requests, course.decoding(stage))
    return grade_groups(course, problems, rollouts, size)


def grade_groups(
    course: Course, problems: Sequence[Problem], rollouts: Sequence[Rollout], size: int
) -> list[Group]:
    task = course.task
    # Each is graded by one process only, since a grader's time limit could fall differently in another.
    episodes = course.model.world.map(
        lambda own: [Episode(p, r, judge(task, p, r.text, r.finish_reason)) for p, r in own],
        list(zip(problems, rollouts, strict=True)),
    )
    return [episodes[start : start + size] for start in range(0, len(episodes), size)]


def as_draft(episode: Episode) -> Reply:
    rollout = episode.rollout
    return Reply(rollout.text, rollout.finish_reason, fmean(rollout.logprobs))


def assess_groups(
    feedback: Feedback,
    course: Course,
    stage: SamplingStage,
    groups: Sequence[Group],
    writer: LocalModel | None = None,
) -> list[list[Assessment]]:
    """Unlike a strategy's, these jobs hold the gold answer, so that rollouts can be graded."""
    engine, decoding = (
        Engine(writer or course.model),
        course.decoding(stage),
    )

    async def assess(group: Group) -> list[Assessment]:
        seed = derive_seed(*(token for episode in group for token in episode.rollout.ids))
        job = Job(engine, course.task, group[0].problem, decoding, seed)
        try:
            return await feedback.assess(job, list(map(as_draft, group)))
        except Overflow:
            return [Assessment(math.nan)] * len(group)

    return wait_for(together(map(assess, groups)))


def describe(course: Course, groups: Sequence[Group]) -> dict[str, float]:
    episodes = [episode for group in groups for episode in group]
    tokens = sum(len(episode.rollout.ids) for episode in episodes)
    graded = [
        episode.verdict.status == "correct" for episode in episodes if episode.verdict.status != "error"
    ]
    metrics = {
        "accuracy": fmean(graded or [0]),
        "tokens": tokens / len(episodes),
        "entropy": -sum(sum(episode.rollout.logprobs) for episode in episodes) / tokens,
        "sampled_tokens": tokens,
    }
    if isinstance(course.task, Puzzle):
        metrics["steps"] = fmean(episode.verdict.trace.length for episode in episodes)
        metrics["backtracks"] = fmean(episode.verdict.trace.backtracks for episode in episodes)
    return metrics


def ranked(group: Group) -> Group:
    """From the shortest correct response to the longest wrong one. Ungraded ones are left out."""
    graded = [episode for episode in group if episode.verdict.status not in UNJUDGED]
    return sorted(graded, key=lambda episode: (episode.verdict.status != "correct", len(episode.rollout.ids)))
