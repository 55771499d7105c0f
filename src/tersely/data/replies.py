"""Find the replies in a record: through a log format's reader, or else in its own columns."""

import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

from tersely.core.errors import InputError
from tersely.core.thinking import OPENERS, prompt_opens_thinking
from tersely.core.trajectory import Chat, Trajectory, Turn, Usage, read_finish_reason
from tersely.data.logs import batch, find_logged, read_chat, read_logged
from tersely.data.logs.base import Logged, Record, counted, logged, objects, thinking
from tersely.data.logs.messages import read_turn
from tersely.data.tables.columns import MISSING, NAMES, cell_text, field_name, filled, pick, read_count
from tersely.data.tables.paths import columns_in, fan_out

COUNTS = {*NAMES["tokens"], *NAMES["reasoning_tokens"], "usage"}
PER_REPLY = {*COUNTS, *NAMES["reasoning"], *NAMES["finish_reason"]}


class Cells(NamedTuple):
    """What a record holds for one reply, or for its problem if it has no reply."""

    record: Record
    columns: Record  # by their plain names
    named: Record  # fields that the user or the format has named, which win over any column
    values: Record  # by field
    logged: Logged | None = None
    written: str | None = None  # the reply letter for letter, where it is one piece of text

    @classmethod
    def of(cls, record: Record, columns: Record, named: Record) -> Self:
        return cls(record, columns, named, pick(columns) | named)

    def get(self, field: str) -> Any:
        return self.values.get(field)

    def answered(self, *turns: Turn, written: str | None = None) -> "Cells":
        return self._replace(logged=Logged(Trajectory(turns)), written=written)

    def heading(self, name: str) -> str:
        """A column's name as the source spells it."""
        return next((str(key) for key in self.record if field_name(key) == name), name)

    def chat(self) -> Chat:
        if "messages" not in self.values:
            return ()
        chats = (read_chat(self.columns[name]) for name in NAMES["messages"] if name in self.columns)
        return (
            read_chat(self.named["messages"]) if "messages" in self.named else next(filter(None, chats), ())
        )

    def finish_word(self) -> str:
        return _plain_word(cell_text(self.get("finish_reason")))

    def trajectory(self) -> Trajectory | None:
        """The reply, with what the columns beside it say of its thinking, its length and its end."""
        if self.logged is None or (reply := (own := self.logged.trajectory).reply) is None:
            return None
        if filled(thought := self.get("reasoning")) and not isinstance(thought, dict | bool):
            reply = _with_thinking(reply, cell_text(thought))
        finish = own.finish_reason
        if finish == "stop" or "finish_reason" in self.named:
            finish = read_finish_reason(self.finish_word())
        return Trajectory((*own.turns[:-1], reply), finish, self._usage(own.usage))

    def _usage(self, own: Usage) -> Usage:
        if own.completion_tokens is None and isinstance(usage := self.columns.get("usage"), dict):
            own = Usage.from_openai(usage)
        counts = {"tokens": own.completion_tokens, "reasoning_tokens": own.reasoning_tokens}
        tokens, thought = (
            n if n and f not in self.named else read_count(self.get(f)) for f, n in counts.items()
        )
        if not (tokens and thought):
            return Usage(own.prompt_tokens, tokens or None, thought or None)
        return counted(own.prompt_tokens, tokens, thought)


@lru_cache(maxsize=2**6)
def _plain_word(typed: str) -> str:
    word = unicodedata.normalize("NFKC", typed).strip(" .")
    return "" if MISSING.fullmatch(word) else field_name(word)


def _with_thinking(reply: Turn, thought: str) -> Turn:
    """A column of thinking may have its tags still on."""
    thought = (OPENERS.match(thought.lstrip()) and Turn.parse(thought).thinking) or thought
    repeated = thought.strip() in reply.thinking
    return reply if repeated else Turn("assistant", (thinking(thought), *reply.parts))


def split_record(record: Any, fields: Mapping[str, str]) -> Iterator[Cells]:
    record = {"problem": record} if isinstance(record, str) else record
    if not isinstance(record, dict):
        raise InputError("it is not an object with a 'problem' field")
    columns = {field_name(name): value for name, value in (batch.request(record) | record).items()}
    for spec in fields.values():  # a column is one field's only
        for name in columns_in(spec):
            columns.pop(field_name(name), None)
    for named in fan_out(record, fields):
        cells = Cells.of(record, columns, named)
        yield from _in_cell(named["response"], cells) if "response" in named else _in_record(cells)


def _in_record(cells: Cells) -> list[Cells]:
    record, columns = cells.record, cells.columns
    if (found := read_logged(record)) is not None:
        # In a server's reply, `choices` are no options.
        return _each(found, Cells.of(record, columns | {"choices": None}, cells.named))
    cell = cells.values.get("response", cells.get("chosen"))
    found = find_logged(record)
    if found and (not isinstance(cell, str) or any(_is_copy(cell, each) for each in found)):
        return _each(found, cells)
    if not isinstance(cell, str | list) and batch.failed(record):
        return _each([logged(Turn("assistant", ()), "error")], cells)
    if cell is not None:
        return _in_cell(cell, cells)
    if (chat := cells.chat()) and chat[-1].role == "assistant":
        return [cells.answered(chat[-1])]
    return _in_cell("", cells) if columns.keys() & NAMES["response"] else [cells]


def with_reply(cells: Cells) -> Cells:
    """A log of traces may keep each as `text`, or hold nothing but its thinking."""
    if cells.logged or not (isinstance(trace := cells.columns.get("text"), str) or cells.get("reasoning")):
        return cells
    return _in_cell(trace if isinstance(trace, str) else "", cells)[0]


def _is_copy(cell: str, found: Logged) -> bool:
    """Whether a column only repeats the reply, or a piece of it, and the reply is not a judge's."""
    reply = found.trajectory.turns[-1].text.strip()
    return cell.strip() in reply or reply in cell


def _in_cell(cell: Any, cells: Cells) -> list[Cells]:
    if chat := read_chat(cell):
        replies = [index for index, each in enumerate(chat) if each.role == "assistant"]
        return [cells.answered(*chat[: replies[-1] + 1]) if replies else cells]
    if isinstance(cell, dict):
        if found := read_logged(cell) or find_logged(cell):
            return _each(found, cells)
        own = {field_name(name): value for name, value in cell.items()}
        keys = [key for key in (*NAMES["response"], "text", "content", "message") if key in own]
        if not keys:
            raise InputError(f"its response is an object of {', '.join(own)}; pass --field response=PATH")
        beside = {name: value for name, value in own.items() if name in PER_REPLY or name == "id"}
        return _in_cell(own[keys[0]], Cells.of(cells.record, own | cells.columns | beside, cells.named))
    if objects(cell) and all("type" in part for part in cell):
        return [cells.answered(read_turn({"content": cell}))]
    if isinstance(cell, list):
        return [each for i, item in enumerate(cell) for each in _in_cell(item, _share(cells, i, len(cell)))]
    prompt, written = cells.get("problem"), cell_text(cell)
    opened = isinstance(prompt, str) and prompt_opens_thinking(prompt)
    return [cells.answered(Turn.parse(written, opened), written=None if opened else written)]


def _each(found: list[Logged], cells: Cells) -> list[Cells]:
    shares = [_share(cells, index, len(found)) for index in range(len(found))]
    return [
        Cells.of(share.record, share.columns, {**each.fields, **share.named})._replace(logged=each)
        for each, share in zip(found, shares, strict=True)
    ]


def _share(cells: Cells, index: int, replies: int) -> Cells:
    """One reply's share of the lists that run beside the replies. One count for them all is no reply's."""

    def own(name: str, value: Any) -> Any:
        if isinstance(value, list) and len(value) == replies:
            return value[index]
        return None if replies > 1 and name in COUNTS else value

    columns, named = (
        {name: own(name, value) if name in PER_REPLY else value for name, value in each.items()}
        for each in (cells.columns, cells.named)
    )
    return Cells.of(cells.record, columns, named)
