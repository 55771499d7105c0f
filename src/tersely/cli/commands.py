"""Each command is a thin shell over the public function of its name. Slow imports wait until it runs."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tersely
from tersely.cli import show
from tersely.core.errors import InputError, Stopped, quote

app = typer.Typer(
    help="Make a language model reason in fewer steps, and more accurately.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

MOST_FAILED = 0.2  # of a strategy's responses; past this, eval does not exit 0

TASK_HELP = (
    "math (the default for files), exact, choice, gym:NAME, game-of-x, game-of-24, countdown, n-puzzle, "
    "word-ladder, blocksworld or file.py:Name; settings follow as NAME:KEY=VALUE,..."
)
STRATEGY_HELP = (
    "single, concise, direct, cot, aot; cap, wait, early-exit, loop-cut; self-consistency, "
    "adaptive, weighted, best-of-n, retry, first-to-finish; tot-bfs, tot-dfs, beam, best-first, mcts, "
    "guided; self-refine, reflexion, self-correct or program. Settings follow as NAME:KEY=VALUE,... "
    "The default is the one that the model was trained for, or single."
)

Model = Annotated[str, Argument(help="A run folder, a model folder, a Hub name or a server's URL.")]
Strategy = Annotated[str | None, Option(help=STRATEGY_HELP)]
Budget = Annotated[int | None, Option(help="The most tokens that a strategy may write for a problem.")]
Served = Annotated[str | None, Option(help="Which of a server's models.")]
KeyEnv = Annotated[str | None, Option(metavar="NAME", help="The variable that holds the server's key.")]
Concurrency = Annotated[int, Option(help="The most calls to a server at once.")]
Task = Annotated[str | None, Option(help=TASK_HELP)]
Data = Annotated[
    Path | None, Option(help="Problems: a file, a folder, a glob, - for stdin, or hf:OWNER/NAME.")
]
Fields = Annotated[
    list[str] | None, Option(metavar="FIELD=COLUMN", help="Name a column, as in problem=query.")
]
MaxTokens = Annotated[
    int | None,
    Option(help="The longest response. By default there is no limit, unless the model was trained with one."),
]
Temperature = Annotated[float | None, Option(help="0 is greedy. The default comes from the model.")]
TopP = Annotated[float | None, Option(help="Sample from the likeliest tokens that make up this share.")]
TopK = Annotated[int | None, Option(help="Sample from this many of the likeliest tokens; 0 is all.")]
System = Annotated[str | None, Option(help="A system prompt.")]
Thinking = Annotated[
    str | None, Option(help="on, off, low, medium or high, where the model has that switch.")
]
TemplateFields = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Set a variable of the chat template.")
]
RequestFields = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Add a field to each request to a server.")
]
Seed = Annotated[int, Option(help="Fixes the random choices.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Let the model run code of its own.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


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


def _values(pairs: list[str] | None) -> dict[str, Any]:
    from tersely.core.config import assignments

    return assignments(pairs or [])


def _columns(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError(f"--field takes FIELD=COLUMN, as in problem=query, not {quote(pair)}")
    return {field.strip(): column for field, _, column in (pair.partition("=") for pair in pairs or [])}


@app.command()
def train(
    recipe: Annotated[
        str, Argument(help="quickstart, shorten, another built-in or a TOML file.")
    ] = "quickstart",
    model: Annotated[str | None, Option(help="Start from this model, not from scratch.")] = None,
    data: Data = None,
    test: Annotated[
        Path | None, Option(help="Your own test problems, in place of a tenth of the data.")
    ] = None,
    task: Task = None,
    set: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Change a recipe key.")] = None,
    field: Fields = None,
    max_tokens: MaxTokens = None,
    top_p: TopP = None,
    top_k: TopK = None,
    system: System = None,
    thinking: Thinking = None,
    template_field: TemplateFields = None,
    temperature: Annotated[
        float | None, Option(help="Evaluate at this one, not the best on validation.")
    ] = None,
    seed: Annotated[int | None, Option(help="Fixes the random choices.")] = None,
    out: Annotated[Path | None, Option(help="The run folder; by default under runs/.")] = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Run traces, SFT, RL, evaluation and report. Repeat it to resume."""
    summary = tersely.train(
        recipe,
        model=model,
        data=data,
        test=test,
        task=task,
        set=_values(set),
        fields=_columns(field),
        max_tokens=max_tokens,
        top_p=top_p,
        top_k=top_k,
        system=system,
        thinking=thinking,
        template_fields=_values(template_field),
        temperature=temperature,
        seed=seed,
        out=out,
        trust_remote_code=trust,
    )
    if os.environ.get("RANK", "0") == "0":  # of several processes, one speaks
        print(summary.model_dump_json() if as_json else show.summary(summary))


@app.command()
def eval(
    model: Model,
    task: Task = None,
    data: Data = None,
    field: Fields = None,
    strategy: Annotated[list[str] | None, Option(help=STRATEGY_HELP + " Repeat it to compare.")] = None,
    samples: Annotated[int, Option(help="Responses a problem.")] = 1,
    limit: Annotated[int | None, Option(help="The most problems; by default a whole file, or 500.")] = None,
    budget: Budget = None,
    max_spend: Annotated[
        int | None, Option(help="Stop before all calls together pass this many tokens.")
    ] = None,
    max_tokens: MaxTokens = None,
    top_p: TopP = None,
    top_k: TopK = None,
    system: System = None,
    thinking: Thinking = None,
    template_field: TemplateFields = None,
    request_field: RequestFields = None,
    temperature: Temperature = None,
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="A folder for the responses and a report.")] = None,
    served_model: Served = None,
    key_env: KeyEnv = None,
    concurrency: Concurrency = tersely.CONCURRENCY,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Measure a model, and find the cheapest strategy that keeps the best accuracy."""
    summary = tersely.eval(
        model,
        task=task,
        data=data,
        fields=_columns(field),
        strategy=strategy or None,
        samples=samples,
        limit=limit,
        budget=budget,
        max_spend=max_spend,
        served_model=served_model,
        key_env=key_env,
        concurrency=concurrency,
        max_tokens=max_tokens,
        top_p=top_p,
        top_k=top_k,
        system=system,
        thinking=thinking,
        template_fields=_values(template_field),
        request_fields=_values(request_field),
        temperature=temperature,
        seed=seed,
        out=out,
        trust_remote_code=trust,
    )
    print(summary.model_dump_json() if as_json else show.summary(summary))
    if (worst := max(summary.results, key=lambda result: result.failed)).failed > MOST_FAILED:
        raise Stopped(f"{worst.failed:.0%} of {worst.name}'s responses failed, so its accuracy is not known")


@app.command()
def solve(
    model: Model,
    problem: Annotated[str, Argument(help="In quotes, as in '2 3 5 7 9 -> 21'.")],
    task: Task = None,
    strategy: Strategy = None,
    budget: Budget = None,
    max_tokens: MaxTokens = None,
    top_p: TopP = None,
    top_k: TopK = None,
    system: System = None,
    thinking: Thinking = None,
    template_field: TemplateFields = None,
    request_field: RequestFields = None,
    temperature: Temperature = None,
    seed: Seed = 0,
    served_model: Served = None,
    key_env: KeyEnv = None,
    concurrency: Concurrency = tersely.CONCURRENCY,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Have a model solve one problem, and check its answer."""
    solution = tersely.solve(
        model,
        problem,
        task=task,
        strategy=strategy,
        budget=budget,
        served_model=served_model,
        key_env=key_env,
        concurrency=concurrency,
        max_tokens=max_tokens,
        top_p=top_p,
        top_k=top_k,
        system=system,
        thinking=thinking,
        template_fields=_values(template_field),
        request_fields=_values(request_field),
        temperature=temperature,
        seed=seed,
        trust_remote_code=trust,
    )
    print(solution.model_dump_json() if as_json else show.solution(solution))


@app.command()
def serve(
    model: Model,
    strategy: Strategy = None,
    task: Task = None,
    host: Annotated[str, Option(help="Any but loopback needs a key in TERSELY_SERVE_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    budget: Budget = None,
    max_tokens: MaxTokens = None,
    top_p: TopP = None,
    top_k: TopK = None,
    system: System = None,
    thinking: Thinking = None,
    template_field: TemplateFields = None,
    request_field: RequestFields = None,
    temperature: Temperature = None,
    seed: Annotated[int | None, Option(help="For requests that give none; by default it is random.")] = None,
    served_model: Served = None,
    key_env: KeyEnv = None,
    concurrency: Concurrency = tersely.CONCURRENCY,
    trust: Trust = False,
) -> None:
    """Put a strategy behind an OpenAI-compatible endpoint."""
    tersely.serve(
        model,
        strategy=strategy,
        task=task,
        host=host,
        port=port,
        budget=budget,
        max_tokens=max_tokens,
        top_p=top_p,
        top_k=top_k,
        system=system,
        thinking=thinking,
        template_fields=_values(template_field),
        request_fields=_values(request_field),
        temperature=temperature,
        seed=seed,
        served_model=served_model,
        key_env=key_env,
        concurrency=concurrency,
        trust_remote_code=trust,
    )


@app.command()
def assess(
    scorer: Annotated[
        str, Argument(help="rules, judge, monte-carlo, a reward model, or several joined by +.")
    ],
    file: Annotated[Path, Argument(help="Responses with gold answers, or steps with the first wrong one.")],
    model: Annotated[str | None, Option(help="The model that judges, or writes rollouts.")] = None,
    task: Task = None,
    field: Fields = None,
    temperature: Temperature = None,
    threshold: Annotated[float, Option(help="A step that scores less is taken to be wrong.")] = 0.5,
    max_tokens: MaxTokens = None,
    top_p: TopP = None,
    top_k: TopK = None,
    system: System = None,
    thinking: Thinking = None,
    template_field: TemplateFields = None,
    request_field: RequestFields = None,
    served_model: Served = None,
    key_env: KeyEnv = None,
    concurrency: Concurrency = tersely.CONCURRENCY,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Measure a scorer: best-of-N, rank and first-wrong-step F1."""
    metrics = tersely.assess(
        scorer,
        file,
        model=model,
        task=task,
        fields=_columns(field),
        threshold=threshold,
        temperature=temperature,
        max_tokens=max_tokens,
        top_p=top_p,
        top_k=top_k,
        system=system,
        thinking=thinking,
        template_fields=_values(template_field),
        request_fields=_values(request_field),
        served_model=served_model,
        key_env=key_env,
        concurrency=concurrency,
        trust_remote_code=trust,
    )
    print(metrics.model_dump_json() if as_json else show.scorer_metrics(metrics))


@app.command()
def grade(
    file: Annotated[str, Argument(help="Problems and responses: a file, a folder, a glob, or - for stdin.")],
    task: Task = None,
    field: Fields = None,
    as_json: Json = False,
) -> None:
    """Score responses made elsewhere, and say why each failure failed."""
    grades = tersely.grade(file, task=task, fields=_columns(field))
    print(grades.model_dump_json() if as_json else show.grades(grades))


@app.command()
def audit(
    files: Annotated[
        list[str], Argument(help="Logs: files, folders, globs, runs, or - for stdin. Several are compared.")
    ],
    task: Task = None,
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
    found = tersely.audit(
        *files, task=task, fields=_columns(field), tokenizer=tokenizer, price=price, export=export, out=out
    )
    print(found.model_dump_json() if as_json else show.audit(found))


@app.command()
def traces(
    task: Annotated[str, Option(help=TASK_HELP)],
    count: Annotated[int, Option(help="How many, each of a different problem.")] = 10,
    style: Annotated[str, Option(help="cot, random, restarts, dfs or best-first.")] = "random",
    form: Annotated[str, Option(help="paper or compact.")] = "paper",
    length: Annotated[float, Option(help="The mean steps of a random trace.")] = 20,
    spread: Annotated[float, Option(help="Their standard deviation.")] = 5,
    max_steps: Annotated[int, Option(help="A search that needs more is left out.")] = 200,
    split: Annotated[str, Option(help="train, validation or test.")] = "train",
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="A new data file; by default JSONL goes to stdout.")] = None,
    as_json: Json = False,
) -> None:
    """Make solved search traces."""
    samples = tersely.traces(
        task,
        count=count,
        style=style,
        form=form,
        length=length,
        spread=spread,
        max_steps=max_steps,
        split=split,
        seed=seed,
        out=out,
    )
    if as_json:
        rows = {"out": str(out)} if out else {"rows": [sample.model_dump() for sample in samples]}
        print(json.dumps({"traces": len(samples), **rows}))
    else:
        print(
            f"wrote {len(samples):,} traces to {out}"
            if out
            else "\n".join(s.model_dump_json() for s in samples)
        )


@app.command()
def export(
    target: Annotated[str, Argument(help="trl or verl.")],
    out: Annotated[Path, Option(help="A new folder.")],
    task: Task = None,
    data: Data = None,
    field: Fields = None,
    max_tokens: Annotated[int, Option(help="The trainer's limit on a response.")] = 1024,
    as_json: Json = False,
) -> None:
    """Write a task's problems and reward for another trainer."""
    path = tersely.export(
        target, out=out, task=task, data=data, fields=_columns(field), max_tokens=max_tokens
    )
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
