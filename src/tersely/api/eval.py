"""`tersely eval`."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from tersely.api.inputs import seen_problems, task_stamps
from tersely.api.options import ModelOptions, ModelSource, digest, usual_strategy, within
from tersely.core.concurrency import wait_for
from tersely.core.decoding import Decoding
from tersely.core.errors import InputError, Stopped
from tersely.core.progress import note
from tersely.core.results import Result, Summary
from tersely.data import Source
from tersely.data.rows import Row, read_rows
from tersely.data.runs import Run
from tersely.data.splits import unseen
from tersely.evaluation.metrics import compare, cons_at_k, summarise
from tersely.evaluation.outcomes import choose_strategy
from tersely.evaluation.runner import Outcome, run_all, show_example
from tersely.inference.cache import CallCache, ModelChanged
from tersely.models.sources import weights_stamp
from tersely.report.report import conclude
from tersely.strategies import Strategy, load_strategy
from tersely.tasks import draw_problems

DEFAULT_PROBLEMS = 500
LONGEST_NAME = 200  # bytes


def eval(
    model: str | Path,
    *,
    task: str | None = None,
    data: Source | None = None,
    fields: Mapping[str, str] | None = None,
    strategy: str | Sequence[str] | None = None,
    samples: int = 1,
    limit: int | None = None,
    budget: int | None = None,
    max_spend: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    **options: Unpack[ModelOptions],
) -> Summary:
    """Measure strategies on a file's problems, or on the task's test split. Calling it again resumes.

    `out` keeps the samples and a report. Without it, a server or several strategies get one under `runs/`.
    """
    within("samples", samples, 4_096)
    within("limit", limit, 10**6)
    within("max_spend", max_spend, 10**15)
    strategy = usual_strategy(model) if strategy is None else strategy
    specs = _by_name([strategy] if isinstance(strategy, str) else strategy)
    strategies = {name: load_strategy(spec, budget) for name, spec in specs.items()}
    if not strategies:
        raise InputError("name at least one strategy")
    source = ModelSource(model, task, options)
    # Greedy samples are all the same, so asking for several implies a temperature.
    greedy = options.get("temperature") is None and source.metadata.temperature == 0
    decoding = source.metadata.decoding(1.0 if greedy and samples > 1 else None)
    rows, left_out = _problems(source, data, fields or {}, limit)
    tasks = list(dict.fromkeys(row.task for row in rows))
    for control in filter(None, [each.control(tasks) for each in strategies.values()]):
        specs[_name(control)], strategies[_name(control)] = control, load_strategy(control)
    needs = {name: each.prepare(tasks, source.trust_remote_code) for name, each in strategies.items()}

    def measure(calls: Path | None) -> tuple[Summary, dict[str, Outcome]]:
        cache = CallCache(source.open(rows), calls, max_spend)
        show_example(cache, rows[0])
        if cache.replies:
            note(f"reusing {len(cache.replies):,} calls that are stored in {calls}")
        outcomes = wait_for(run_all(strategies, needs, cache, rows, decoding, seed, samples))
        results = [_result(n, specs[n], strategies[n], rows, outcomes[n], decoding) for n in specs]
        for result in results:
            result.dtype = source.dtype
        return _summary(rows, results, outcomes).model_copy(update={"left_out": left_out}), outcomes

    if out is None and not source.remote and len(strategies) == 1:
        return measure(None)[0]
    settings = _settings(source, rows, strategies, decoding, seed, samples)

    def recognise(run: Run) -> None:
        if source.remote:
            cache = CallCache(source.remote, run.calls_path, None if _complete(run) else max_spend)
            wait_for(cache.require_same_model())

    with _claim(out, settings, recognise) as run:
        if _complete(run):
            note(f"{run.path} is already finished")
        else:
            note(f"evaluating in {run.path}")
            try:
                summary, outcomes = measure(run.calls_path)
            except Stopped as error:
                kept = f"Finished calls are kept in {run.path}; repeat the command to go on"
                raise Stopped(f"{error}. {kept}") from None
            for name, outcome in outcomes.items():
                run.write_samples(name, outcome.samples)
            run.report_path.unlink(missing_ok=True)
            run.finish(summary)
        return conclude(run)


def _settings(
    source: ModelSource,
    rows: Sequence[Row],
    strategies: Mapping[str, Strategy],
    decoding: Decoding,
    seed: int,
    samples: int,
) -> dict[str, Any]:
    """What tells one evaluation from another."""
    stamps = [each.stamp for each in strategies.values() if each.stamp]
    return {
        "model": source.location,
        **({"served_model": source.name} if source.remote else {"dtype": source.dtype}),
        "seed": seed,
        "samples": samples,
        "problems": len(rows),
        **decoding.model_dump(exclude_defaults=True, exclude={"template_fields", "request_fields"}),
        "fields": json.dumps([decoding.template_fields, decoding.request_fields], sort_keys=True),
        "fingerprint": digest([_content(row) for row in rows]),
        "inputs": {
            "the model": digest(source.remote.weights) if source.remote else weights_stamp(source.location),
            "a scorer": digest(stamps),
            **task_stamps({row.task for row in rows}),
        },
        "strategies": {name: each.model_dump(exclude_none=True) for name, each in strategies.items()},
    }


def _complete(run: Run) -> bool:
    """A run in which calls failed is gone through again, and pays only for those."""
    failing = [result.name for result in run.summary().results if result.errors] if run.finished else []
    return run.finished and not any(s.finish_reason == "error" for name in failing for s in run.samples(name))


@contextmanager
def _claim(
    out: str | Path | None, settings: Mapping[str, Any], recognise: Callable[[Run], None]
) -> Iterator[Run]:
    """Without `out`, the first unfinished folder of these settings and this model, or a new one."""
    paths = (Path("runs", f"eval-{digest(settings)[:6]}-{number}") for number in itertools.count(1))
    for path in [Path(out)] if out else (path for path in paths if not _complete(Run(path))):
        with Run.claim(path, "eval", settings) as run:
            try:
                recognise(run)
            except ModelChanged:
                if out:
                    raise
                note(f"{path} has calls to another model, and is not used")
                continue
            yield run
            return


def _result(
    name: str, spec: str, strategy: Strategy, rows: Sequence[Row], outcome: Outcome, decoding: Decoding
) -> Result:
    result = summarise(name, outcome.samples, decoding)
    solved = sum(sample.status == "correct" for sample in outcome.samples)
    result.strategy, result.guided = spec, any(strategy.guides(row.task) for row in rows)
    result.seconds_per_solved = outcome.seconds / solved if solved else None
    if len(result.pass_at_k) > 1:
        result.cons_at_k = cons_at_k(rows, outcome.samples, result.pass_at_k)
    return result


def _summary(rows: Sequence[Row], results: list[Result], outcomes: Mapping[str, Outcome]) -> Summary:
    graded = {name: outcome.samples for name, outcome in outcomes.items()}
    (first, *others), (choice, verdict) = graded, choose_strategy(results, graded)
    return Summary(
        task=", ".join(task.spec for task in dict.fromkeys(row.task for row in rows)),
        unit="steps" if all(row.task.unit == "steps" for row in rows) else "tokens",
        results=results,
        comparisons=[c for name in others if (c := compare(name, graded[name], first, graded[first]))],
        cheapest=choice,
        verdict=verdict,
    )


def _content(row: Row) -> list[str]:
    task, problem = row.task, row.problem
    return [task.spec, task.write_problem(problem), task.gold(problem) or "", repr(problem.history)]


def _by_name(specs: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for spec in dict.fromkeys(specs):
        named[_name(spec) + f"-{digest(spec)[:6]}" * (_name(spec) in named)] = spec
    return named


def _name(spec: str) -> str:
    """The spec, without the folders above a scorer, and made safe as a file name."""
    name = re.sub(r"[^\w.]|_", "-", re.sub(r"(?<=scorer=)[^,]*/(?=[^,])", "", spec))
    return name if len(name.encode()) <= LONGEST_NAME else f"{name[: LONGEST_NAME // 4]}-{digest(spec)[:6]}"


def _problems(
    source: ModelSource, data: Source | None, fields: Mapping[str, str], limit: int | None
) -> tuple[list[Row], int]:
    """Also how many were left out because the model has seen them."""
    if data is None:
        task = source.require_task()
        named = source.metadata.splits_by_name(task)
        drawn = draw_problems(task, "test", limit or DEFAULT_PROBLEMS, named=named)
        return [Row(task, problem) for problem in drawn], 0
    distinct: dict[tuple, Row] = {}
    for row in read_rows(data, source.task, fields, needs=["answer"]):
        distinct.setdefault((row.task, row.problem), row)
    rows = list(distinct.values())
    if not source.remote and (seen := seen_problems(source.location, fields)):
        rows = unseen(rows, lambda row: row.task.problem_id(row.problem) in seen)
    return rows[:limit], len(distinct) - len(rows)
