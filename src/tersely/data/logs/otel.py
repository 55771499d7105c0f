"""OpenTelemetry's GenAI spans and events, one a record or in OTLP's JSON envelope."""

from collections.abc import Iterator
from typing import Any

from tersely.core.trajectory import Part, Turn
from tersely.data.logs import base
from tersely.data.logs.base import Logged, Record, counted, logged, text, thinking, turn
from tersely.data.tables.columns import decoded

OUTPUT = "gen_ai.output.messages"
ENVELOPE = ("resourceSpans", "scopeSpans", "spans", "resourceLogs", "scopeLogs", "logRecords")


def matches(record: Record) -> bool:
    is_span = "attributes" in record and any(key in record for key in ("spanId", "span_id", "context"))
    enveloped = any(key in record for key in ENVELOPE if key != "spans")
    return enveloped or OUTPUT in _attributes(record) or (is_span and "name" in record)


def read(record: Record) -> list[Logged]:
    """A span that is no call to a model gives nothing."""
    inner = [each for key in ENVELOPE for child in record.get(key) or () for each in read(child)]
    span = _attributes(record)
    outputs = decoded(span.get(OUTPUT)) or []
    system = [{"role": "system", "parts": parts}] if (parts := span.get("gen_ai.system_instructions")) else []
    prompt = tuple(map(_turn, system + (decoded(span.get("gen_ai.input.messages")) or [])))
    keys = ("input_tokens", "output_tokens", "reasoning.output_tokens")
    usage = counted(*(span.get(f"gen_ai.usage.{key}") for key in keys)) if len(outputs) == 1 else None
    finish = (span.get("gen_ai.response.finish_reasons") or [None])[0]
    return inner + [logged(_turn(out), out.get("finish_reason") or finish, usage, prompt) for out in outputs]


def _attributes(record: Record) -> Record:
    attributes = record.get("attributes", record)
    if isinstance(attributes, list):
        pairs = (each for each in attributes if isinstance(each, dict) and "key" in each)
        return {pair["key"]: _value(pair.get("value")) for pair in pairs}
    return attributes if isinstance(attributes, dict) else {}


def _value(wrapped: Any) -> Any:
    """OTLP wraps each value in the name of its type."""
    match wrapped:
        case {"intValue": str(digits)} if digits.isdecimal():
            return int(digits)
        case {"arrayValue": {"values": list(values)}}:
            return [_value(each) for each in values]
        case {"kvlistValue": {"values": list(pairs)}}:
            return _attributes({"attributes": pairs})
    return next(iter(wrapped.values()), None) if isinstance(wrapped, dict) else wrapped


def _turn(message: Record) -> Turn:
    return turn(message.get("role") or "assistant", _parts(decoded(message["parts"])))


def _parts(parts: list[Record]) -> Iterator[Part]:
    for part in parts:
        match part["type"]:
            case "text":
                yield text(part["content"])
            case "reasoning":
                yield thinking(part["content"])
            case "tool_call":
                yield base.tool_call(part.get("name"), part.get("arguments"), part.get("id"))
            case "tool_call_response":
                yield base.tool_result(part.get("response", part.get("result")), part.get("id"))
            case "uri" if part.get("modality") == "image":
                yield Part("image", part["uri"])
