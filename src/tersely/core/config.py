"""The base of every settings object, and the parsing of KEY=VALUE overrides."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tersely.core.errors import InputError, quote


class Config(BaseModel):
    """Immutable, validated settings in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return values

    @classmethod
    def read(cls, values: Mapping[str, Any], source: str) -> Self:
        """Validate `values`, blaming `source` for any mistake."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{source}: {explain(error, cls.place)}") from None

    @classmethod
    def place(cls, location: tuple) -> tuple:
        """The keys that lead to a mistake, as the user wrote them."""
        return location


def explain(error: ValidationError, place: Callable[[tuple], tuple] = tuple) -> str:
    """The first thing that is wrong, and where."""
    first = error.errors()[0]
    where = ".".join(map(str, place(first["loc"])))
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "union_tag_invalid":
        message = unknown("kind", first["ctx"]["tag"], re.findall(r"[\w-]+", first["ctx"]["expected_tags"]))
    elif first["type"] == "union_tag_not_found":
        message = f"it needs the key {first['ctx']['discriminator']}"
    return f"{where}: {message}" if where else message


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not among `known`."""
    known = list(known)
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return f"unknown {kind} {quote(name)}; {hint}"


def assignments(pairs: Iterable[str]) -> dict[str, Any]:
    """Read KEY=VALUE pairs. A value is TOML where it can be, and otherwise text."""
    values = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise InputError(f"{quote(pair)} is not a setting; write KEY=VALUE")
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            values[key] = text
    return values


def read_spec(spec: str) -> dict[str, Any]:
    """Read `name:key=value,key=value` into a table that has the name under "name".

    The names `gym:NAME` and `file.py:Name` keep their colon.
    """
    match = re.fullmatch(r"\s*(?:(gym:\w+|[^=]+?\.py:\w+)|([^:]*))[:,]?(.*)", spec, re.DOTALL)
    assert match
    name, settings = match[1] or match[2].strip().lower(), match[3]
    pairs = [unquote(pair) for pair in settings.split(",") if pair.strip()]
    return {**assignments(pairs), "name": name}
