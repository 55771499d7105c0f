"""The options that several commands share, and how options become a Python function's arguments."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tersely import CONCURRENCY
from tersely.core.errors import InputError, quote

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
Task = Annotated[str | None, Option(help=TASK_HELP)]
Data = Annotated[Path | None, Option(help="Problems: a file, folder, glob, - for stdin, or hf:OWNER/NAME.")]
Fields = Annotated[list[str] | None, Option(metavar="FIELD=COLUMN", help="A column, as in problem=query.")]
Seed = Annotated[int, Option(help="Fixes the random choices.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]

# The API's `PromptOptions` and `ModelOptions`: each one's type, default and option.
PROMPT_OPTIONS: dict[str, tuple[Any, Any, Any]] = {
    "max_tokens": (int, None, Option(help="The longest response; by default the model's own limit, if any.")),
    "temperature": (float, None, Option(help="0 is greedy. The default comes from the model.")),
    "top_p": (float, None, Option(help="Sample from the likeliest tokens that make up this share.")),
    "top_k": (int, None, Option(help="Sample from this many of the likeliest tokens; 0 is all.")),
    "system": (str, None, Option(help="A system prompt.")),
    "thinking": (str, None, Option(help="on, off, low, medium or high, where the model has that switch.")),
    "template_field": (list[str], None, Option(metavar="KEY=VALUE", help="Set a chat template's variable.")),
    "dtype": (
        str,
        None,
        Option(help="auto, float32, bfloat16 or int8. On a CPU, auto runs a large model in int8."),
    ),
    "trust_remote_code": (bool, False, Option("--trust-remote-code", help="Let the model run its own code.")),
}
MODEL_OPTIONS = PROMPT_OPTIONS | {
    "request_field": (list[str], None, Option(metavar="KEY=VALUE", help="Add a field to each request.")),
    "served_model": (str, None, Option(help="Which of a server's models.")),
    "key_env": (str, None, Option(metavar="NAME", help="The variable that holds the server's key.")),
    "concurrency": (int, CONCURRENCY, Option(help="The most calls to a server at once.")),
}


def taking(shared: Mapping[str, tuple[Any, Any, Any]]) -> Callable[[Callable], Callable]:
    """Give a command these options, which it takes as `**options`. One of its own comes first."""

    def extend(command: Any) -> Callable:
        *own, _ = signature(command).parameters.values()
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])
            for name, (kind, default, option) in shared.items()
            if name not in command.__annotations__
        ]
        command.__signature__ = Signature([*own, *added])
        command.__annotations__ = {each.name: each.annotation for each in [*own, *added]}
        return command

    return extend


def arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """A command's `locals()`, as the keyword arguments of its function."""
    from tersely.core.config import assignments  # slow to import

    values = {**given, **given.get("options", {})}
    tables = {"template_field": "template_fields", "request_field": "request_fields", "set": "set"}
    for name, key in tables.items():
        values |= {key: assignments(values.pop(name) or [])} if name in values else {}
    if "field" in values:
        pairs = values.pop("field") or []
        for pair in (pair for pair in pairs if "=" not in pair):
            raise InputError(f"--field takes FIELD=COLUMN, as in problem=query, not {quote(pair)}")
        values["fields"] = {field.strip(): column for field, column in (pair.split("=", 1) for pair in pairs)}
    return {name: value for name, value in values.items() if name not in ("options", "as_json", "files")}
