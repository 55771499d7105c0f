"""`tersely eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tersely.analysis.metrics import compare, summarise
from tersely.api.options import ModelSource, digest, within
from tersely.data.rows import Row, read_rows
from tersely.data.runs import Run
from tersely.errors import InputError
from tersely.pages.report import conclude
from tersely.records import Sample, Summary
from tersely.strategies import Strategy, load_strategy
from tersely.tasks import draw_problems

DEFAULT_PROBLEMS = 500


def eval(
    model: str | Path,
    *,
    task: str | None = None,
    data: str | Path | None = None,
    fields: Mapping[str, str] | None = None,
    strategy: str | Sequence[str] = "single",
    samples: int = 1,
    limit: int | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> Summary:
    """Measure a model on a file's problems, or on its task's test split. `out` keeps the samples."""
    within("samples", samples, 4_096)
    within("limit", limit, 10**6)
    source = ModelSource(model, task, trust_remote_code)
    strategies = _by_name([strategy] if isinstance(strategy, str) else strategy)
    # Greedy samples are all the same, so asking for several implies a temperature.
    if temperature is None and samples > 1 and not source.card.temperature:
        temperature = 1.0
    decoding = source.card.decoding(temperature, max_tokens)
    rows = _problems(source, data, fields, limit)

    def measure() -> tuple[Summary, dict[str, list[Sample]]]:
        loaded = source.load_for(rows)
        graded = {
            name: each.run(loaded, rows, decoding, seed, samples, name) for name, each in strategies.items()
        }
        first, *others = graded
        summary = Summary(
            task=", ".join(task.spec for task in dict.fromkeys(row.task for row in rows)),
            unit="steps" if all(row.task.unit == "steps" for row in rows) else "tokens",
            results=[summarise(name, graded[name], decoding) for name in graded],
            comparisons=[c for name in others if (c := compare(name, graded[name], first, graded[first]))],
        )
        return summary, graded

    if out is None:
        return measure()[0]
    weights = sorted(
        (file.name, file.stat().st_mtime_ns) for file in Path(source.location).glob("*.safetensors")
    )
    settings = {
        "model": source.location,
        "seed": seed,
        "samples": samples,
        "problems": len(rows),
        **decoding.model_dump(),
        "fingerprint": digest([weights, [_content(row) for row in rows]]),
        "strategies": {name: each.model_dump() for name, each in strategies.items()},
    }
    with Run.claim(Path(out), "eval", settings) as run:
        if not run.finished:
            summary, graded = measure()
            for name in graded:
                run.write_samples(name, graded[name])
            run.finish(summary)
        return conclude(run)


def _content(row: Row) -> list[str]:
    return [row.task.spec, row.task.write_problem(row.problem), *filter(None, [row.task.gold(row.problem)])]


def _by_name(specs: Sequence[str]) -> dict[str, Strategy]:
    """Each strategy under its spec, made safe as a file name."""
    strategies = {spec: load_strategy(spec) for spec in specs}
    if not strategies:
        raise InputError("name at least one strategy")
    return {"".join(c if c.isalnum() or c == "." else "-" for c in spec): s for spec, s in strategies.items()}


def _problems(
    source: ModelSource, data: str | Path | None, fields: Mapping[str, str] | None, limit: int | None
) -> list[Row]:
    if data is None:
        task = source.require_task()
        return [Row(task, problem) for problem in draw_problems(task, "test", limit or DEFAULT_PROBLEMS)]
    distinct: dict[tuple, Row] = {}
    for row in read_rows(Path(data), source.task, fields, needs=["answer"]):
        distinct.setdefault((row.task, row.problem), row)
    return list(distinct.values())[:limit]
