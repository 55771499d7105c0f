"""Each command is a thin shell over the public function of its name. Slow imports wait until it runs."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tersely
from tersely.cli import shared, show
from tersely.cli.shared import MODEL_OPTIONS, PROMPT_OPTIONS, Json, arguments, taking
from tersely.core.errors import Stopped

app = typer.Typer(
    help="Make a language model reason in fewer steps, and more accurately.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

MOST_FAILED = 0.2  # of a strategy's responses; past this, eval does not exit 0


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tersely {version('tersely')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
@taking(PROMPT_OPTIONS)
def train(
    recipe: Annotated[
        str, Argument(help="quickstart, shorten, another built-in or a TOML file.")
    ] = "quickstart",
    model: Annotated[str | None, Option(help="Start from this model, not from scratch.")] = None,
    data: shared.Data = None,
    test: Annotated[
        Path | None, Option(help="Your own test problems, in place of a tenth of the data.")
    ] = None,
    task: shared.Task = None,
    set: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Change a recipe key.")] = None,
    field: shared.Fields = None,
    temperature: Annotated[
        float | None, Option(help="Evaluate at this one, not the best on validation.")
    ] = None,
    seed: Annotated[int | None, Option(help="Fixes the random choices.")] = None,
    out: Annotated[Path | None, Option(help="The run folder; by default under runs/.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Run traces, SFT, RL, evaluation and report. Repeat it to resume."""
    summary = tersely.train(**arguments(locals()))
    if os.environ.get("RANK", "0") == "0":  # of several processes, one speaks
        print(summary.model_dump_json() if as_json else show.summary(summary))


@app.command()
@taking(MODEL_OPTIONS)
def eval(
    model: shared.Model,
    task: shared.Task = None,
    data: shared.Data = None,
    field: shared.Fields = None,
    strategy: Annotated[
        list[str] | None, Option(help=shared.STRATEGY_HELP + " Repeat it to compare.")
    ] = None,
    samples: Annotated[int, Option(help="Responses a problem.")] = 1,
    limit: Annotated[int | None, Option(help="The most problems; by default a whole file, or 500.")] = None,
    budget: shared.Budget = None,
    max_spend: Annotated[
        int | None, Option(help="Stop before all calls together pass this many tokens.")
    ] = None,
    seed: shared.Seed = 0,
    out: Annotated[Path | None, Option(help="A folder for the responses and a report.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Measure a model, and find the cheapest strategy that keeps the best accuracy."""
    summary = tersely.eval(**arguments(locals()))
    print(summary.model_dump_json() if as_json else show.summary(summary))
    if (worst := max(summary.results, key=lambda result: result.failed)).failed > MOST_FAILED:
        raise Stopped(f"{worst.failed:.0%} of {worst.name}'s responses failed, so its accuracy is not known")


@app.command()
@taking(MODEL_OPTIONS)
def solve(
    model: shared.Model,
    problem: Annotated[str, Argument(help="In quotes, as in '2 3 5 7 9 -> 21'.")],
    task: shared.Task = None,
    strategy: shared.Strategy = None,
    budget: shared.Budget = None,
    seed: shared.Seed = 0,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Have a model solve one problem, and check its answer."""
    solution = tersely.solve(**arguments(locals()))
    print(solution.model_dump_json() if as_json else show.solution(solution))


@app.command()
@taking(MODEL_OPTIONS)
def serve(
    model: shared.Model,
    strategy: shared.Strategy = None,
    task: shared.Task = None,
    host: Annotated[str, Option(help="Any but loopback needs a key in TERSELY_SERVE_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    budget: shared.Budget = None,
    seed: Annotated[int | None, Option(help="For requests that give none; by default it is random.")] = None,
    **options: Any,
) -> None:
    """Put a strategy behind an OpenAI-compatible endpoint."""
    tersely.serve(**arguments(locals()))


@app.command()
@taking(MODEL_OPTIONS)
def assess(
    scorer: Annotated[
        str, Argument(help="rules, judge, monte-carlo, a reward model, or several joined by +.")
    ],
    file: Annotated[Path, Argument(help="Responses with gold answers, or steps with the first wrong one.")],
    model: Annotated[str | None, Option(help="The model that judges, or writes rollouts.")] = None,
    task: shared.Task = None,
    field: shared.Fields = None,
    threshold: Annotated[float, Option(help="A step that scores less is taken to be wrong.")] = 0.5,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Measure a scorer: best-of-N, rank and first-wrong-step F1."""
    metrics = tersely.assess(**arguments(locals()))
    print(metrics.model_dump_json() if as_json else show.scorer_metrics(metrics))


@app.command()
def grade(
    file: Annotated[str, Argument(help="Problems and responses: a file, a folder, a glob, or - for stdin.")],
    task: shared.Task = None,
    field: shared.Fields = None,
    as_json: Json = False,
) -> None:
    """Score responses made elsewhere, and say why each failure failed."""
    grades = tersely.grade(**arguments(locals()))
    print(grades.model_dump_json() if as_json else show.grades(grades))


@app.command()
def audit(
    files: Annotated[
        list[str], Argument(help="Logs: files, folders, globs, runs, or - for stdin. Several are compared.")
    ],
    task: shared.Task = None,
    field: Annotated[
        list[str] | None, Option(metavar="FIELD=PATH", help="Name a field, as in response=runs[].text.")
    ] = None,
    tokenizer: Annotated[str | None, Option(help="Counts tokens where the log does not.")] = None,
    price: Annotated[float | None, Option(help="Of a million tokens.")] = None,
    export: Annotated[bool, Option("--export", help="Write pruned traces and preference pairs.")] = False,
    out: Annotated[Path | None, Option(help="A folder for the page; by default under runs/.")] = None,
    as_json: Json = False,
) -> None:
    """Show where reasoning was wasted, and what cutting it would save."""
    found = tersely.audit(*files, **arguments(locals()))
    print(found.model_dump_json() if as_json else show.audit(found))


@app.command()
def traces(
    task: Annotated[str, Option(help=shared.TASK_HELP)],
    count: Annotated[int, Option(help="How many, each of a different problem.")] = 10,
    style: Annotated[str, Option(help="cot, random, restarts, dfs or best-first.")] = "random",
    form: Annotated[str, Option(help="paper or compact.")] = "paper",
    length: Annotated[float, Option(help="The mean steps of a random trace.")] = 20,
    spread: Annotated[float, Option(help="Their standard deviation.")] = 5,
    max_steps: Annotated[int, Option(help="A search that needs more is left out.")] = 200,
    split: Annotated[str, Option(help="train, validation or test.")] = "train",
    seed: shared.Seed = 0,
    out: Annotated[Path | None, Option(help="A new data file; by default JSONL goes to stdout.")] = None,
    as_json: Json = False,
) -> None:
    """Make solved search traces."""
    samples = tersely.traces(**arguments(locals()))
    if as_json:
        rows = {"out": str(out)} if out else {"rows": [sample.model_dump() for sample in samples]}
        print(json.dumps({"traces": len(samples), **rows}))
    else:
        lines = (sample.model_dump_json() for sample in samples)
        print(f"wrote {len(samples):,} traces to {out}" if out else "\n".join(lines))


@app.command()
def export(
    target: Annotated[str, Argument(help="trl or verl.")],
    out: Annotated[Path, Option(help="A new folder.")],
    task: shared.Task = None,
    data: shared.Data = None,
    field: shared.Fields = None,
    max_tokens: Annotated[int, Option(help="The trainer's limit on a response.")] = 1024,
    as_json: Json = False,
) -> None:
    """Write a task's problems and reward for another trainer."""
    path = tersely.export(**arguments(locals()))
    print(json.dumps({"out": str(path)}) if as_json else path)


@app.command()
def report(
    runs: Annotated[list[Path], Argument(help="Run folders; several are compared.")],
    out: Annotated[Path | None, Option(help="By default RUN/report.html, or comparison.html.")] = None,
    as_json: Json = False,
) -> None:
    """Write one offline HTML page."""
    path = tersely.report(*runs, out=out)
    print(json.dumps({"report": str(path)}) if as_json else path)
