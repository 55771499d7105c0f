"""Writes that a crash cannot leave half done."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tersely.core.errors import NO_ROOM

PARTIAL = ".tersely-partial"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or a new folder, which becomes `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    _remove(partial)
    try:
        yield partial
        for file in partial.iterdir() if partial.is_dir() else [partial]:
            if file.is_file():
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
        partial.replace(path)
    except Exception as error:
        if number := _error_number(error):
            raise OSError(number, os.strerror(number), str(path)) from error
        raise
    finally:
        _remove(partial)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _error_number(error: BaseException) -> int | None:
    """PyTorch buries a failed write under an error of its own, and the Rust libraries only quote it."""
    for each in (error, error.__context__):
        if isinstance(each, OSError) and each.errno in NO_ROOM:
            return each.errno
    return int(quoted[1]) if (quoted := re.search(r"\(os error (\d+)\)", str(error))) else None


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
