"""A row of lighteval's `--save-details` output."""

from itertools import zip_longest

from tersely.core.errors import InputError
from tersely.core.thinking import prompt_opens_thinking
from tersely.data.logs.base import Logged, Record, counted, logged, text, thinking, turn


def matches(record: Record) -> bool:
    return isinstance(record.get("doc"), dict) and isinstance(record.get("model_response"), dict)


def read(record: Record) -> list[Logged]:
    doc, response = record["doc"], record["model_response"]
    if not (texts := response.get("text")):
        raise InputError(
            "lighteval scored it by log-likelihood, so it has no response; log a generative task"
        )
    indices = doc["gold_index"] if isinstance(doc["gold_index"], list) else [doc["gold_index"]]
    golds = [doc["choices"][index] for index in indices] if doc.get("choices") else None
    fields = {"problem": doc["query"], "answer": golds, "id": doc.get("id")}
    opened = prompt_opens_thinking(str(response.get("input")))
    samples = zip_longest(texts, response.get("reasonings") or (), response.get("output_tokens") or ())
    replies = [
        (turn("assistant", [thinking(t), text(s)], opened), ids) for s, t, ids in samples if s is not None
    ]
    return [logged(reply, None, counted(None, len(ids or ())), **fields) for reply, ids in replies]
