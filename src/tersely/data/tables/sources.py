"""Where records come from: a file, a folder, a glob, stdin, the Hub, or a table in memory."""

import atexit
import glob
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tersely.core.errors import InputError
from tersely.data.atomic import digest_files
from tersely.data.tables import hub
from tersely.data.tables.formats import BOMS, FORMATS, Reading, Records, format_of, read_file

# The iterable is a list of dicts, a pandas or Polars DataFrame, or a Dataset.
Source = str | os.PathLike[str] | Iterable[Any]

STDIN = "-"


def address(source: Source) -> str | None:
    """What the user wrote. A table in memory has none."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def source_name(source: Source) -> str:
    """A short label that is safe in a folder's name."""
    if (written := address(source)) is None:
        return type(source).__name__.lower()
    if written == STDIN:
        return "stdin"
    path = Path(written.split(":")[1] if written.startswith(hub.PREFIX) else written).resolve()
    while glob.has_magic(path.name) and not path.exists():
        path = path.parent
    return path.name.rpartition(format_of(path) or "/")[0] or path.name or "data"


def source_files(source: Source) -> list[Path]:
    """The local files behind it, in the order in which they are read. Stdin is kept in a temporary one."""
    written = address(source)
    if written is None or written.startswith(hub.PREFIX):
        return []
    path = Path(written).expanduser()
    if written == STDIN or path.is_fifo():
        return [_spool(written)]
    if path.is_file():
        return [path]
    if not path.is_dir() and not glob.has_magic(written):
        raise InputError(f"there is no file {written}; check the path")
    found = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = [file for file in found if file.is_file() and format_of(file) and file.name[0] not in ".~"]
    if not files:
        raise InputError(
            f"{written} holds no file that ends in {', '.join(FORMATS)}; "
            "check the path, or reach into folders with a glob such as 'logs/**/*.jsonl'"
        )
    return sorted(files)


def source_digest(source: Source) -> str:
    """A hash of its content, or of its address on the Hub. It uses up an iterator."""
    digest = hashlib.sha256(digest_files(source_files(source)).encode())
    if (written := address(source)) is None:
        for _, record in _in_memory(source):
            digest.update(ascii(record).encode())
    elif written.startswith(hub.PREFIX):
        digest.update(written.encode())
    return digest.hexdigest()[:16]


def label(source: Source) -> str:
    """How a message names it."""
    written = address(source)
    return f"the {type(source).__name__}" if written is None else "stdin" if written == STDIN else written


def read_records(
    source: Source, fields: Mapping[str, str], broken: Callable[[str], None] | None = None
) -> Records:
    """`broken` is told of each line that cannot be read. Without it, such a line refuses the source."""
    if (written := address(source)) is None:
        yield from _in_memory(source)
    elif written.startswith(hub.PREFIX):
        yield from hub.read_hub(written)
    files = source_files(source)
    root = os.path.commonpath([file.absolute() for file in files]) if len(files) > 1 else None
    for file in files:
        prefix = f"{file.absolute().relative_to(root)}, " if root else ""
        yield from read_file(file, Reading(label(source), prefix, fields, broken))


@cache
def _spool(pipe: str) -> Path:
    """A pipe can be read only once, and has no suffix to tell its format by."""
    if pipe == STDIN and sys.stdin.isatty():
        raise InputError("- stands for stdin, and nothing is piped to it; pipe a file in, or name one")
    folder = Path(tempfile.mkdtemp(prefix="tersely-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with (folder / "stdin").open("w+b") as copy:
        with sys.stdin.buffer if pipe == STDIN else Path(pipe).open("rb") as stream:
            shutil.copyfileobj(stream, copy)
        copy.seek(0)
        first = next(filter(None, (line.strip(BOMS) for line in copy)), b"[")
    one_object = first.startswith(b"{") and first.endswith(b"}")
    suffix = ".jsonl" if one_object else ".json" if first.startswith((b"{", b"[")) else ".csv"
    return (folder / "stdin").rename(folder / f"stdin{suffix}")


def _in_memory(table: Any) -> Records:
    if hasattr(table, "itertuples"):  # pandas
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    elif hasattr(table, "to_dicts"):  # Polars
        table = table.to_dicts()
    elif hasattr(table, "to_pylist"):  # Arrow
        table = table.to_pylist()
    if isinstance(table, Mapping | bytes) or not isinstance(table, Iterable):
        raise InputError(
            f"cannot read a {type(table).__name__} as data; give a path, a list of dicts, a DataFrame, "
            "or one split of a data set"
        )
    for number, record in enumerate(table, 1):
        yield f"row {number}", _plain(record)


def _plain(value: Any) -> Any:
    """As JSON would have it, with no arrays and no objects of a client library."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "model_dump"):
        value = value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value
