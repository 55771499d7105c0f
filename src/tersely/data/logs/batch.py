"""Batch files of OpenAI, Anthropic and Gemini. A row wraps a request or a reply, under its `custom_id`."""

from tersely.data.logs.base import Record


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
