"""An audit's folder, which holds the files of one audit and never a mixture."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self, TextIO

from filelock import FileLock, Timeout

from tersely.core.errors import InputError
from tersely.data.atomic import PARTIAL, atomic, write_text
from tersely.data.runs import LOCK

EXPORTS = ("pruned.jsonl", "pairs.jsonl")
WRITTEN = ("audit.json", "audit.html", "problems.jsonl", *EXPORTS)
INPUTS = ".tersely-audit"  # a hash of what was audited
LITTER = ("Thumbs.db", "desktop.ini")  # like hidden files, file managers leave these in any folder


class AuditFolder:
    def __init__(self, path: Path, inputs: str) -> None:
        self.path, self.inputs = path, inputs
        self.pending = ExitStack()
        self.streams: dict[str, TextIO] = {}

    @classmethod
    @contextmanager
    def claim(cls, out: str | Path | None, name: str, inputs: str, read: Collection[Path]) -> Iterator[Self]:
        """Hold `out`, or else a folder under `runs` that is new or has an audit of the same `inputs`.

        `read` are the files being audited, which must lie elsewhere.
        """
        folder = cls(Path(out or f"runs/audit-{name}"), inputs)
        try:
            lock = folder._lock(read, replace=bool(out))
        except InputError:
            if out:
                raise
            folder = cls(Path(f"runs/audit-{name}-{inputs[:8]}"), inputs)
            lock = folder._lock(read, replace=False)
        try:
            with folder.pending:
                yield folder
        finally:
            lock.release()
            with suppress(OSError):  # an audit that fails leaves no empty folder
                if {file.name for file in folder.path.iterdir()} <= {LOCK}:
                    (folder.path / LOCK).unlink(missing_ok=True)
                    folder.path.rmdir()

    def _lock(self, read: Collection[Path], replace: bool) -> FileLock:
        self._require_free(read, replace)  # before the lock file would be left in someone else's folder
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            self._require_free(read, replace)
        except Timeout:
            raise InputError(
                f"another audit is using {self.path}; wait for it, or choose another --out"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path} ({error.strerror}); choose another --out"
            ) from None
        except InputError:
            lock.release()
            raise
        for file in self.path.glob(f"*{PARTIAL}"):  # a killed audit's
            file.unlink()
        return lock

    def _require_free(self, read: Collection[Path], replace: bool) -> None:
        names = [file.name for file in self.path.iterdir()] if self.path.is_dir() else []
        held = {name for name in names if not (name[0] == "." or name.endswith(PARTIAL) or name in LITTER)}
        is_audit = held <= set(WRITTEN) and ("audit.json" in held or INPUTS in names)
        if (held and not is_audit) or self.path.resolve() in {file.parent for file in read}:
            raise InputError(f"{self.path} holds other files; choose another --out")
        if held and not replace and not self._same_inputs():
            raise InputError(f"{self.path} holds an audit of other logs; choose a folder with --out")

    def _same_inputs(self) -> bool:
        return (self.path / INPUTS).is_file() and (self.path / INPUTS).read_bytes() == self.inputs.encode()

    def stream(self, name: str) -> TextIO:
        """A file that appears only if the whole audit succeeds."""
        if name not in self.streams:
            partial = self.pending.enter_context(atomic(self.path / name))
            self.streams[name] = self.pending.enter_context(partial.open("w", encoding="utf-8"))
        return self.streams[name]

    def publish(self) -> None:
        """Put the streamed files in place. What an audit of other inputs wrote goes first."""
        if not self._same_inputs():
            for name in reversed(WRITTEN):
                (self.path / name).unlink(missing_ok=True)
            write_text(self.path / INPUTS, self.inputs)
        self.pending.close()
