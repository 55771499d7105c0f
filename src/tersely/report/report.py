"""The report: one offline page, built from run folders alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.core.results import Comparison, Sample, Summary
from tersely.data.runs import Run
from tersely.evaluation.metrics import compare
from tersely.report import charts, tables
from tersely.report.render import render
from tersely.report.trees import Tree, lay_out
from tersely.tasks import load_task

EXAMPLES = 20


@dataclass(frozen=True)
class Panel:
    name: str
    sample: Sample
    tree: Tree | None


def conclude(run: Run) -> Summary:
    """Give a finished run its report, if it has none yet."""
    if not run.report_path.exists():
        write_report([run], run.report_path)
    note(f"report: {run.report_path}")
    return run.summary()


def is_report(path: Path) -> bool:
    with path.open("rb") as page:
        start = page.read(2**16)
    return " · tersely</title>".encode() in start and b"<h2>Results</h2>" in start


def write_report(runs: Sequence[Run], path: Path) -> None:
    render("report.html", path, **_contents(runs))


def _contents(runs: Sequence[Run]) -> dict[str, Any]:
    titles = [run.path.resolve().name for run in runs]
    titles = titles if len(set(titles)) == len(titles) else [str(run.path) for run in runs]
    results, comparisons, costs, finals, tasks = [], [], [], [], []
    samples: dict[str, list[Sample]] = {}
    curves, pairs = defaultdict(list), []
    summaries = [run.summary() for run in runs]
    for run, title, summary in zip(runs, titles, summaries, strict=True):
        prefix = f"{title}/" if len(runs) > 1 else ""
        samples |= {prefix + result.name: run.samples(result.name) for result in summary.results}
        results += [r.model_copy(update={"name": prefix + r.name}) for r in summary.results]
        costs += [c.model_copy(update={"name": prefix + c.name}) for c in summary.stages]
        comparisons += [
            c.model_copy(update={"name": prefix + c.name, "baseline": prefix + c.baseline})
            for c in summary.comparisons
        ]
        for row in run.metrics():
            curves[prefix + row["stage"]].append(row)
        finals.append(results[-1].name)
        pairs += [prefix + name for name in _before_and_after(run, summary)]
        tasks.append(summary.task)
    across = [compare(name, samples[name], finals[0], samples[finals[0]]) for name in finals[1:]]
    paired: list[Comparison] = [*comparisons, *filter(None, across)]
    unit = "tokens" if all(summary.unit == "tokens" for summary in summaries) else "steps"
    strategies = all(summary.compares_strategies for summary in summaries)
    cost = "total tokens" if strategies else unit
    colours = charts.palette([*samples, *curves])
    return {
        "title": ", ".join(titles),
        "tasks": list(dict.fromkeys(tasks)),
        "strategies": strategies,
        "results": tables.strategies(results) if strategies else tables.results(results, unit),
        "remarks": [line for summary in summaries for line in tables.remarks(summary)],
        "unit": unit,
        "comparisons": tables.comparisons(paired, cost),
        "unpaired": None in across,
        "stages": tables.stages(costs),
        "charts": [
            charts.accuracy_against_length(results, colours, cost),
            charts.solved_within(samples, colours, unit),
        ],
        "curves": charts.training_curves(curves, colours),
        "examples": _examples({name: samples[name] for name in pairs}),
    }


def _before_and_after(run: Run, summary: Summary) -> list[str]:
    """The final model and the one that it was trained from; for an evaluation, every row."""
    names = [result.name for result in summary.results]
    if summary.final_model is None:
        return names
    start = run.config()["stages"][summary.final_model].get("start")
    start = "base" if "base" in names else start
    return [name for name in names if name in (start, summary.final_model)]


def _examples(samples: Mapping[str, Sequence[Sample]]) -> dict[str, list[Panel]]:
    """The first problems in test order, so that none is picked for how it looks."""
    examples: dict[str, list[Panel]] = {}
    for name, each in samples.items():
        for sample in [sample for sample in each if sample.sample == 0][:EXAMPLES]:
            examples.setdefault(sample.problem, []).append(Panel(name, sample, _tree(sample)))
    return examples


def _tree(sample: Sample) -> Tree | None:
    try:
        task = load_task(sample.task)
        if not (solver := task.solver):
            return None
        problem = task.read_problem(sample.problem)
    except InputError:  # it is someone's code, or its word list is gone; the text is still shown
        return None
    return lay_out(solver, problem, task.read_trace(problem, sample.response))
