"""A reply from Ollama's `/api/generate` or `/api/chat`."""

from tersely.core.errors import InputError
from tersely.data.logs.base import Logged, Record, counted, logged
from tersely.data.logs.messages import read_turn


def matches(record: Record) -> bool:
    return "done_reason" in record or "eval_count" in record or {"done", "created_at"} <= record.keys()


def read(record: Record) -> list[Logged]:
    if record.get("done") is False:
        raise InputError('it is a piece of a streamed reply; log whole replies, with "stream": false')
    message = record.get("message") or {"content": record["response"], "thinking": record.get("thinking")}
    usage = counted(record.get("prompt_eval_count"), record.get("eval_count"))
    return [logged(read_turn(message), record.get("done_reason"), usage)]
