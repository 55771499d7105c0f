"""`tersely assess`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Unpack

from tersely.api.options import ModelOptions, ModelSource, require_known
from tersely.core.concurrency import in_turn, wait_for
from tersely.core.errors import InputError
from tersely.core.progress import progress
from tersely.core.records import Problem
from tersely.core.results import ScorerMetrics
from tersely.core.trajectory import Trajectory
from tersely.data import Source
from tersely.data.rows import Row, read_rows
from tersely.data.solutions import read_labelled
from tersely.evaluation.scorer_metrics import first_wrong_steps, selection
from tersely.inference.context import SolverContext
from tersely.inference.sampler import Capability, Request, Sampler, using
from tersely.models.metadata import ModelMetadata
from tersely.rewards.scorers import Score, Scorer, load_scorer
from tersely.tasks import Task, load_task


class _NoModel:
    """Stands in for a scorer that calls none."""

    metadata, concurrency = ModelMetadata(), 1

    async def lacks(self, capability: Capability) -> str | None:
        return "no --model was given"

    async def generate(self, request: Request) -> Trajectory:
        raise AssertionError("a scorer that calls a model must say what it needs")

    def render(self, request: Request) -> str:
        return request.prompt

    async def close(self) -> None:
        pass


def assess(
    scorer: str | Path,
    file: Source,
    *,
    model: str | Path | None = None,
    task: str | None = None,
    fields: Mapping[str, str] | None = None,
    threshold: float = 0.5,
    **options: Unpack[ModelOptions],
) -> ScorerMetrics:
    """Measure a scorer on responses with gold answers, or on solutions whose first wrong step is labelled."""
    require_known(options, ModelOptions)
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must be from 0 to 1, not {threshold}")
    rules = load_task(task, trusted=True) if task else None
    file = list(file) if isinstance(file, Iterator) else file  # it is read twice
    labelled = read_labelled(file, rules, fields or {})
    rows = [row for row, _ in labelled] or read_rows(file, rules, fields, needs=["response", "answer"])
    loaded = load_scorer(str(scorer), options.get("trust_remote_code", False))
    if "logprobs" in loaded.needs:
        raise InputError(
            "a file holds no log-probs; measure confidence with eval --strategy best-of-n:scorer=confidence"
        )
    for each in {row.task for row in rows}:
        try:
            loaded.require(each)
        except InputError as error:
            raise InputError(f"{scorer} {error}; pass --task, or choose another scorer") from None
    sampler = ModelSource(model, task, options).open(rows) if model else _NoModel()
    views, tokens = wait_for(_score(loaded, str(scorer), sampler, rows))
    scores = [view.value for view in views]
    if labelled and not any(view.steps for view in views):
        raise InputError(f"{scorer} gave no step a score; use a process scorer, or a file of whole responses")
    found = [view.first_wrong(threshold) for view in views]
    labels = [label for _, label in labelled]
    figures = first_wrong_steps(labels, found) if labelled else selection(rows, scores)
    problems = len({(row.task, row.problem) for row in rows})
    mean = tokens / len(rows)
    return ScorerMetrics(responses=len(rows), problems=problems, mean_tokens=mean, scores=scores, **figures)


async def _score(scorer: Scorer, name: str, sampler: Sampler, rows: Sequence[Row]) -> tuple[list[Score], int]:
    """As in a strategy, the scorer sees no gold answer, and a response that was cut off scores 0."""
    groups, views = defaultdict(list), [Score(0.0)] * len(rows)
    for place, row in enumerate(rows):
        if row.trajectory.finish_reason == "stop":
            groups[row.task, row.task.blind(row.problem)].append(place)

    async def work(asked: tuple[Task, Problem]) -> int:
        context, places = SolverContext(sampler, *asked, sampler.metadata.decoding(), 0), groups[asked]
        candidates = [rows[place].trajectory for place in places]
        for place, view in zip(places, await scorer.score(context, candidates), strict=True):
            views[place] = view
        advance()
        return context.tokens + context.prompt_tokens

    async with using(sampler, {name: scorer.needs}):
        with progress("scoring", len(groups)) as advance:
            return views, sum(await in_turn(work, list(groups), sampler.concurrency))
