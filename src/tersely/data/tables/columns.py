"""Which column holds which field, and what its cells mean."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

from tersely.core.errors import InputError, quote

_NAMES = {
    "problem": "problem question puzzle puzzles prompt input query instruction",
    "messages": "conversations conversation messages contents",
    "system": "system system_prompt system_instruction systeminstruction",
    "history": "history",
    "choices": "choices options",
    "target": "target goal",
    "answer": "answer gold expected_answer final_answer answerkey ground_truth reference reward_model "
    "gold_answer correct_answer true_answer reference_answer gt_answer gt answers golden_answers expected "
    "expected_output solution label",
    "response": "response completion output generation prediction model_response model_output "
    "full_model_response llm_raw_response completions responses generations outputs",
    "reasoning": "reasoning reasoning_content thinking",
    "chosen": "chosen",
    "rejected": "rejected",
    "id": "custom_id id instance_id",
    "finish_reason": "finish_reason stop_reason finish_reasons",
    "task": "task",
    "tokens": "tokens completion_tokens output_tokens response_tokens generated_token_count",
    "reasoning_tokens": "reasoning_tokens thinking_tokens",
    "difficulty": "difficulty level",
}
NAMES = {field: tuple(names.split()) for field, names in _NAMES.items()}
FIELD_OF = {name: field for field, names in NAMES.items() for name in names}
GOLDS = ("answer", "target")

GROUPED = re.compile(r"\d{1,3}([,.'’_\s])\d{3}(?:\1\d{3})*(?:[.,]00?)?")
WHOLE = re.compile(r"\+?\d{1,10}(?:[.,]\d*)?(?:[eE]\+?0?\d)?")
MISSING = re.compile(r"|-|-1|nan|n/?a|null|none|unknown|<na>|#[a-z/0]+[!?]?", re.IGNORECASE)


class Unclear(InputError):
    """The source can be read in two ways. That refuses all of it, even where a bad line is only left out."""


@lru_cache(maxsize=2**12)
def field_name(name: object) -> str:
    return "_".join(str(name).lower().replace("-", " ").split()) if name != "-1" else "-1"


def filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    return value not in (None, [], {}) and value == value  # NaN is not equal to itself


def pick(columns: Mapping[str, Any]) -> dict[str, Any]:
    """For each field, the first of its columns that holds something."""
    return {field: columns[name] for field, name in _known(tuple(columns)) if filled(columns[name])}


@lru_cache(maxsize=2**8)
def _known(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(field, name) for name, field in reversed(FIELD_OF.items()) if name in names]


def is_unicode(text: str) -> bool:
    """JSON can spell half a surrogate pair, which is also how Python keeps a byte that it cannot decode."""
    try:
        return text.isascii() or bool(text.encode("utf-32"))
    except UnicodeEncodeError:
        return False


def cell_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value if is_unicode(value) else value.encode(errors="replace").decode()
    if isinstance(value, list):
        return " ".join(map(cell_text, value))
    if isinstance(value, dict):
        raise InputError(
            f"{quote(value)} is not text; name the text in it with a path, as in --field FIELD=a.b"
        )
    if isinstance(value, float) and value.is_integer():  # data frames and workbooks keep 12 as 12.0
        return f"{Decimal(repr(value)):.0f}"
    return str(value) if filled(value) else ""


def decoded(value: Any) -> Any:
    """A list or an object that a table has had to keep as text."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value


def read_count(value: Any) -> int | None:
    """A number of tokens, however a spreadsheet groups its digits. A list of tokens is counted."""
    if value is None or (type(value) is int and 0 <= value < 10**10):
        return value
    if isinstance(value, list):
        return len(value)
    if MISSING.fullmatch(text := cell_text(value).strip()):
        return None
    if grouped := GROUPED.fullmatch(text):
        text = re.sub(r"[.,]00?$", "", text).replace(grouped[1], "")
    if not WHOLE.fullmatch(text) or not (count := float(text.replace(",", "."))).is_integer():
        raise InputError(f"{quote(text)} is no count of tokens; write a whole number, or leave it empty")
    return int(count)


def read_golds(value: Any) -> tuple[str, ...]:
    """Each answer that a cell accepts."""
    if isinstance(value, dict):  # as verl, TriviaQA and SQuAD keep them
        keys = [key for key in ("ground_truth", "value", "aliases", "text", "target") if key in value]
        value = [value[key] for key in keys] if keys else cell_text(value)
    if isinstance(value, list):
        return tuple(dict.fromkeys(gold for each in value for gold in read_golds(each)))
    return (cell_text(value),) if filled(value) else ()


def read_options(value: Any) -> dict[str, str]:
    """Each option under its letter."""
    value = decoded(value)
    if isinstance(value, dict) and "text" in value:  # as ARC keeps them
        value = value["text"]
    if isinstance(value, dict):
        options = {str(key).upper(): text for key, text in value.items() if filled(text)}
        if options.keys() <= set(ascii_uppercase):
            return {letter: cell_text(text) for letter, text in sorted(options.items())}
        value = list(options.values())
    if not isinstance(value, list):
        return {}
    texts = [cell_text(each.get("text", each) if isinstance(each, dict) else each) for each in value]
    lettered = zip(ascii_uppercase, texts, strict=False)
    return {letter: re.sub(rf"^\(?{letter}[.):] *(?=\S)", "", text) for letter, text in lettered}
