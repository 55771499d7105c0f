"""Load something from a user's own Python file, named as `file.py:name`."""

import importlib.util
import re
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from tersely.core.errors import InputError

ADDRESS = re.compile(r"(.+\.py):(\w+)")


def resolve(address: str) -> str:
    """The same address with an absolute path."""
    if not (match := ADDRESS.fullmatch(address)):
        raise InputError(f"{address!r} does not name code; write it like file.py:name")
    return f"{Path(match[1]).expanduser().resolve()}:{match[2]}"


def load(address: str) -> Any:
    """This runs the file. Call it only for an address that the user gave."""
    path, _, name = resolve(address).rpartition(":")
    if not Path(path).is_file():
        raise InputError(f"there is no file {path}; check the path")
    if not hasattr(module := _module(Path(path), Path(path).read_bytes()), name):
        raise InputError(f"{path} defines no {name}; check the name")
    return getattr(module, name)


@cache
def _module(path: Path, source: bytes) -> ModuleType:
    """A file that has changed is run again, from its text and not from cached bytecode."""
    spec = importlib.util.spec_from_file_location(f"tersely_user_{abs(hash(path))}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise InputError(f"{path} failed to load ({type(error).__name__}: {error}); mend it") from error
    return module
