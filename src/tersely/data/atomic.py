"""Writes that a crash cannot leave half done."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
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
        with naming_failures(path):
            yield partial
            for file in partial.rglob("*") if partial.is_dir() else [partial]:
                if file.is_file():
                    with file.open("rb+") as stream:
                        os.fsync(stream.fileno())
            partial.replace(path)
    finally:
        _remove(partial)


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """A write that fails, as on a full disk, raises an OSError with this path."""
    try:
        yield
    except Exception as error:
        if number := _error_number(error):
            raise OSError(number, os.strerror(number), str(path)) from error
        raise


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


def digest_files(files: Iterable[Path]) -> str:
    """A hash of their content, in the order of their names."""
    digest = hashlib.sha256()
    for file in sorted(files):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
