"""The base of every settings object, and the parsing of KEY=VALUE overrides."""

import difflib
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_serializer, model_validator

from tersely.core.errors import InputError, quote


class Config(BaseModel):
    """Immutable, validated settings in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        return _among(values, cls.model_fields)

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


class Composed(Config):
    """Settings that are made of parts, the fields that are configs too. A part's keys are written flat."""

    @classmethod
    def parts(cls) -> dict[str, Config]:
        return {name: f.default for name, f in cls.model_fields.items() if isinstance(f.default, Config)}

    @classmethod
    def flat_keys(cls) -> list[str]:
        parts = cls.parts()
        own = [name for name in cls.model_fields if name not in parts]
        return own + [key for part in parts.values() for key in type(part).model_fields]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(_among(values, cls.flat_keys()), Mapping):
            return values
        nested = {key: value for key, value in values.items() if key in cls.model_fields}
        for name, default in cls.parts().items():
            given = {key: value for key, value in values.items() if key in type(default).model_fields}
            nested[name] = default.model_dump(exclude_unset=True) | given
        return nested

    @model_serializer(mode="wrap")
    def _flat(self, handler: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        values = handler(self)
        for name in self.parts():
            values |= values.pop(name, {})
        return values


def _among(values: Any, keys: Collection[str]) -> Any:
    for key in values if isinstance(values, Mapping) else ():
        if key not in keys:
            raise ValueError(unknown("key", key, keys))
    return values


def one_of(kind: str, *registries: Collection[str]) -> AfterValidator:
    """For a field that names an entry of a registry."""

    def check(name: str) -> str:
        if name not in (known := [each for registry in registries for each in registry]):
            raise ValueError(unknown(kind, name, known))
        return name

    return AfterValidator(check)


def explain(error: ValidationError, place: Callable[[tuple], tuple] = tuple) -> str:
    """The first thing that is wrong, and where."""
    first = error.errors()[0]
    where = ".".join(map(str, place(first["loc"])))
    message = first["msg"].removeprefix("Value error, ")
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
