"""A sample from one of inspect's logs, which are `.json` or `.eval` files."""

from tersely.core.trajectory import Turn
from tersely.data.logs.base import Logged, Record, counted, logged
from tersely.data.logs.messages import read_turn

ATTACHED = "attachment://"  # long text is kept once, under its hash


def matches(record: Record) -> bool:
    return "epoch" in record and "target" in record and isinstance(record.get("output", ""), dict)


def read(record: Record) -> list[Logged]:
    record = _attach(record, record.get("attachments") or {})
    given = record["input"]
    asked = [{"role": "user", "content": given}] if isinstance(given, str) else given
    # A solver adds its system prompt to the transcript, and not to the input.
    system = [each for each in record.get("messages") or () if each["role"] == "system"]
    prompt = tuple(
        map(read_turn, [*system, *(each for each in asked if not system or each["role"] != "system")])
    )
    fields = {"answer": record["target"], "choices": record.get("choices"), "id": record.get("id")}
    choices, usage = record["output"].get("choices") or [], record["output"].get("usage") or {}
    if not choices:  # it failed, or reached a limit, before the model had answered
        finish = "length" if record.get("limit") else "error"
        return [logged(Turn("assistant", ()), finish, None, prompt, **fields)]
    keys = ("input_tokens", "output_tokens", "reasoning_tokens")
    counts = counted(*map(usage.get, keys)) if len(choices) == 1 else None
    return [logged(read_turn(c["message"]), c.get("stop_reason"), counts, prompt, **fields) for c in choices]


def _attach(record: Record, attachments: Record) -> Record:
    def resolved(value: object) -> object:
        if isinstance(value, dict):
            return {key: resolved(each) for key, each in value.items()}
        if isinstance(value, list):
            return [resolved(each) for each in value]
        is_attached = isinstance(value, str) and value.startswith(ATTACHED)
        return attachments[str(value).removeprefix(ATTACHED)] if is_attached else value

    return record | {key: resolved(record[key]) for key in ("input", "messages", "output") if key in record}
