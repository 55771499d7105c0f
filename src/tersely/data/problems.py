"""Make a record's problem: its text, the turns before it, its options and its gold answer."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tersely.core import plugins
from tersely.core.errors import GraderError, InputError, RuleError, quote
from tersely.core.records import Problem
from tersely.core.trajectory import Chat, Turn
from tersely.data.logs import read_chat
from tersely.data.logs.messages import read_parts
from tersely.data.replies import Cells
from tersely.data.tables.columns import NAMES, Unclear, cell_text, decoded, filled, read_golds, read_options
from tersely.tasks import TASKS, Task, load_task

DEFAULT_TASK = "math"
FLAG = re.compile(r"-?1|0|true|false|(?:in)?correct|right|wrong|pass(?:ed)?|fail(?:ed)?", re.IGNORECASE)
BARE_NUMBER = re.compile(r"[-+$]?[\d.,/]+")
# Columns that are apt to hold a part of the problem.
CONTEXTS = ("body", "context", "passage", "paragraph", "story", "article", "premise", "instruction", "input")
GOLD_NAMES = {name: rank for rank, name in enumerate((*NAMES["answer"], "target"))}

Golds = tuple[str, ...]


def task_of(cells: Cells) -> Task:
    """A `task` column often names a benchmark, which says nothing of how to grade it."""
    spec = value.strip() if isinstance(value := cells.get("task"), str) else ""
    is_ours = spec.partition(":")[0] in (*TASKS, "gym") or ".py:" in spec or plugins.ADDRESS.fullmatch(spec)
    return load_task(spec if spec and (is_ours or "task" in cells.named) else DEFAULT_TASK)


def asking(cells: Cells) -> tuple[Chat, Turn | None]:
    """The turns before the last user's turn, and that turn. It is None if the record states no problem."""
    cell = cells.get("problem")
    own = cells.logged.trajectory.turns[:-1] if cells.logged else ()
    is_logged = any(each.role == "user" for each in own)
    chat = own if is_logged else cells.chat()
    is_dialogue = sum(each.role == "user" for each in chat) > 1
    if "problem" in cells.named or not (is_logged or is_dialogue):  # then a column states it best
        systems = tuple(each for each in chat if each.role == "system")
        chat = read_chat(cell) or ((*systems, Turn.of("user", _text(cells, cell))) if filled(cell) else chat)
    users = [index for index, each in enumerate(chat) if each.role == "user"]
    history = (*_history(cells.get("history")), *chat[: users[-1]]) if users else ()
    if (system := cells.get("system")) and not any(each.role == "system" for each in history):
        parts = system.get("parts") if isinstance(system, dict) else system
        history = (Turn.of("system", "".join(part.text for part in read_parts(parts))), *history)
    return history, chat[users[-1]] if users else None


def _text(cells: Cells, cell: Any) -> str:
    """Alpaca and Dolly keep a problem in two columns."""
    if "problem" in cells.named or not any(
        cell is cells.columns.get(name) for name in ("instruction", "input")
    ):
        return cell_text(cell)
    pieces = (cells.columns.get(name) for name in ("instruction", "context", "input"))
    return "\n\n".join(cell_text(piece) for piece in pieces if filled(piece))


def _history(cell: Any) -> Chat:
    """Messages, or pairs of a user's text and the reply to it."""
    if not cell:
        return ()
    pairs = cell if isinstance(cell := decoded(cell), list) else []
    if pairs and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        turns = ((Turn.of("user", cell_text(asked)), Turn.parse(cell_text(said))) for asked, said in pairs)
        return tuple(turn for pair in turns for turn in pair)
    return read_chat(pairs)


def require_whole(cells: Cells, asked: Turn) -> None:
    """A model must not be asked a problem of which it is shown only a part."""
    if asked.of_kind("image"):
        raise InputError("its problem has an image, and only text can be sent to a model; remove the row")
    column = next((name for name in NAMES["problem"] if cells.columns.get(name) == asked.text), None)
    if column is None or "problem" in cells.named:
        return
    for name in CONTEXTS:
        part = cells.columns.get(name)
        if filled(part) and not isinstance(part, dict | list) and _apart(cell_text(part), asked.text):
            raise Unclear(
                f"{cells.heading(name)!r} is likely a part of the problem; {template_advice(cells, name)}, "
                f"or --field problem={cells.heading(column)} if it is not"
            )


def _apart(text: str, other: str) -> bool:
    return text.strip() not in other and other.strip() not in text


def template_advice(cells: Cells, part: str) -> str:
    columns = (name for name, value in cells.record.items() if value is cells.get("problem"))
    return f"pass --field 'problem={{{cells.heading(part)}}} {{{next(columns, 'COLUMN')}}}'"


def gold_columns(cells: Cells) -> dict[str, Golds]:
    """The columns that could be the gold answer. A worked solution or a flag gives way to any other."""
    for field in cells.named.keys() & {"answer", "target"}:
        return {"": read_golds(cells.named.get("answer", cells.named[field]))}
    names = [name for name in cells.columns if name in GOLD_NAMES and filled(cells.columns[name])]
    names.sort(key=GOLD_NAMES.__getitem__)
    names = names or [name for name in NAMES["target"] if filled(cells.columns.get(name))]

    def weak(name: str) -> bool:
        value = cells.columns[name]
        if name == "solution":
            return not BARE_NUMBER.fullmatch(str(value))
        return is_flag(name, value) or (isinstance(value, dict) and name != "reward_model")

    return {name: read_golds(cells.columns[name]) for name in [n for n in names if not weak(n)] or names[:1]}


def is_flag(name: str, value: Any) -> bool:
    return name == "label" and not isinstance(value, dict) and bool(FLAG.fullmatch(cell_text(value).strip()))


def options_of(task: Task, cells: Cells, golds: Golds) -> str:
    given, gold = cells.get("choices"), golds[0].strip() if golds else ""
    options = read_options(given) if given or "choices" in cells.named else _lettered(task, cells, gold)
    counts = gold.isdecimal() and len(gold) < 3 and int(gold) <= len(options)
    if options and counts and task.name == DEFAULT_TASK and gold not in options.values():
        raise Unclear(
            f"the gold answer {gold} could count the options from 0 or from 1; "
            "pass --task choice:first=0 or choice:first=1, or give letters"
        )
    return "\n".join(f"{letter}. {text}" for letter, text in options.items()) or cell_text(given or "")


def _lettered(task: Task, cells: Cells, gold: str) -> dict[str, str]:
    """Columns named `a`, `b` and `c` may as well be a sum's terms, unless the gold answer picks one."""
    for prefix in ("option_", "choice_", ""):
        if prefix + "a" not in cells.columns or prefix + "b" not in cells.columns:
            continue
        found = {x: cells.columns[prefix + x] for x in "abcdefghij" if prefix + x in cells.columns}
        if prefix or task.name == "choice" or gold.lower().strip("()") in found:
            return read_options(found)
        if cells.heading("a") == "A" and gold in map(str, found.values()):
            return read_options(found)
    return {}


def read_problem(task: Task, cells: Cells, text: str, history: Chat) -> Problem:
    if task.solver:
        target = cell_text(cells.get("target"))
        problem = _read(task, f"{text} -> {target}" if target and "->" not in text else text, ())
    else:
        columns = gold_columns(cells)
        (column, golds), *rivals = columns.items() or [("", ())]
        text = f"{text.rstrip()}\n{options_of(task, cells, golds)}"
        problem = _read(task, text, golds)
        for rival, others in rivals:
            if others != golds and not same_gold(task, problem, _read(task, text, others)):
                first, second = cells.heading(column), cells.heading(rival)
                raise Unclear(
                    f"{first!r} and {second!r} could each be the gold answer, and they differ "
                    f"({quote(' '.join(golds))} and {quote(' '.join(others))}); "
                    f"pass --field answer={first} or --field answer={second}"
                )
    return replace(problem, history=history) if history else problem


@lru_cache(maxsize=2**10)
def _read(task: Task, text: str, golds: Golds) -> Problem:
    answer: Any = list(golds) if len(golds) > 1 else next(iter(golds), None)
    return task.read_problem(text, answer)


def same_gold(task: Task, problem: Problem, other: Problem) -> bool:
    """Whether either accepts the other's gold answer. Rules, where a task has them, accept many."""
    gold, other_gold = task.gold(problem), task.gold(other)
    if task.checkable or not gold or not other_gold or gold == other_gold:
        return True
    return _accepts(task, problem, other_gold) or _accepts(task, other, gold)


def _accepts(task: Task, problem: Problem, answer: str) -> bool:
    try:
        task.check(problem, answer)
    except (RuleError, GraderError):
        return False
    return True
