"""Batch files of OpenAI, Anthropic and Gemini. A row wraps a request or a reply, under its `custom_id`."""

from collections.abc import Callable
from typing import Any

from tersely.data.logs.base import Record
from tersely.data.tables.formats import Records


def paired(records: Records, again: Callable[[], Records]) -> Records:
    """Join each reply with its request, which another file holds. `again` reads them all a second time."""
    requests: dict[str, Record] = {}
    answered: set[str] = set()
    for place, record in records:
        if (key := _key(record)) is None:
            yield place, record
            continue
        for _, row in () if requests or answered else again():
            if (row_key := _key(row)) and _is_request(row):
                requests[row_key] = row
            elif row_key:
                answered.add(row_key)
        if not (_is_request(record) and key in answered):
            yield place, requests.get(key, {}) | record


def _key(record: Any) -> str | None:
    return str(record["custom_id"]) if isinstance(record, dict) and record.get("custom_id") else None


def _is_request(record: Record) -> bool:
    return bool(request(record)) and not record.keys() & {"response", "result", "error"}


def request(record: Record) -> Record:
    """What was sent to the server, where the record keeps that in an object of its own."""
    wrapped = (record.get(key) for key in ("body", "params", "request"))
    found = next((each for each in wrapped if isinstance(each, dict)), {})
    return request(found) | found if found else found


def failed(record: Record) -> bool:
    response, result = record.get("response"), record.get("result")
    if isinstance(response, dict) and (response.get("error") or str(response.get("status_code"))[0] in "45"):
        return True
    unanswered = isinstance(result, dict) and result.get("type") in ("errored", "canceled", "expired")
    return unanswered or bool(record.get("error"))
