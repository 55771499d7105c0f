"""One small reader for each log format.

A reader of records has `matches(record)` and `read(record)`, which gives a trajectory for each reply. A
reader of messages has `is_message(value)` and `read_turn(message)`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from tersely.core.errors import InputError
from tersely.core.trajectory import Chat
from tersely.data.logs import gemini, messages, openai_responses, rendered, sharegpt
from tersely.data.logs.base import Logged
from tersely.data.tables.columns import decoded

# The modules that read records, in the order in which they are tried.
FORMATS = ["inspect_ai", "lm_eval", "lighteval", "verl", "openr1", "openthoughts", "otel"]
FORMATS += ["openai_chat", "openai_responses", "anthropic", "gemini", "ollama"]
READERS = {name: import_module(f"{__name__}.{name}") for name in FORMATS}
MESSAGE_READERS = (sharegpt, gemini, messages, openai_responses)


def read_logged(record: Any) -> list[Logged] | None:
    """None unless the record is in a known format."""
    for name, reader in READERS.items() if isinstance(record, dict) else ():
        if reader.matches(record):
            with _well_formed(f"{name} record"):
                return reader.read(record)
    return None


def find_logged(record: Any, depth: int = 2) -> list[Logged] | None:
    """A reply that is kept a few objects down, as batch output and people's own logs have it."""
    for inner in record.values() if isinstance(record, dict) and depth else ():
        if isinstance(inner, dict) and (found := read_logged(inner) or find_logged(inner, depth - 1)):
            return found
    return None


def read_chat(value: Any) -> Chat:
    """Empty unless the cell holds messages, or a chat that a template has rendered."""
    if isinstance(value, str):
        if not value.startswith("[{"):
            return rendered.read_chatml(value)
        value = decoded(value)
    turns = []
    for message in value if isinstance(value, list) else [value]:
        readers = (each for each in MESSAGE_READERS if isinstance(message, dict) and each.is_message(message))
        if (reader := next(readers, None)) is None:
            return ()
        with _well_formed("message"):
            turns.append(reader.read_turn(message))
    return tuple(turns)


@contextmanager
def _well_formed(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"it is a damaged {kind} ({error!r}); mend or remove it") from None
