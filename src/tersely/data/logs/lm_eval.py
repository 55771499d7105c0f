"""A line of lm-evaluation-harness's `--log_samples` output. It writes one for each filter."""

from dataclasses import replace

from tersely.core.errors import InputError
from tersely.core.thinking import prompt_opens_thinking
from tersely.data.logs.base import Logged, Record, logged, text, turn
from tersely.data.tables.columns import decoded, field_name, pick


def matches(record: Record) -> bool:
    return "resps" in record and "doc_id" in record


def read(record: Record) -> list[Logged]:
    replies = [reply for request in record["resps"] for reply in request]
    if not all(isinstance(reply, str) for reply in replies):
        raise InputError("lm-eval scored it by log-likelihood, so it has no response; log a generative task")
    doc = pick({field_name(key): value for key, value in (record.get("doc") or {}).items()})
    prompt, target = _prompt(record), record.get("target")
    fields = {
        "id": record["doc_id"],
        "problem": doc.get("problem") or prompt,
        "choices": doc.get("choices"),
        "answer": decoded(target) if str(target).startswith(("['", '["')) else target,  # it saves str(target)
    }
    scoring = hash((record["doc_id"], *replies)), str(record.get("filter"))
    turns = [turn("assistant", [text(reply)], prompt_opens_thinking(prompt)) for reply in replies]
    return [replace(logged(reply, **fields), scoring=scoring) for reply in turns]


def _prompt(record: Record) -> str:
    match record.get("arguments"):
        case {"gen_args_0": {"arg_0": str(prompt)}} | [[str(prompt), *_], *_]:
            return prompt
    return ""
