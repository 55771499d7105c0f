"""A run folder: who may write to it, and what it holds."""

import json
import platform
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import tomli_w
from filelock import FileLock, Timeout

from tersely.core.errors import InputError
from tersely.core.results import RUN_FORMAT, Preflight, Sample, StageCost, Summary
from tersely.data.atomic import PARTIAL, write_text

TOTALS = ("supervised_tokens", "sampled_tokens", "seconds")  # the metrics that are sums
LOCK = ".tersely-lock"
LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")  # what file browsers leave in any folder
RECORDED = ("tersely", "versions", "fingerprint", "inputs")  # what a run's config.toml adds to its settings


@dataclass(frozen=True)
class Run:
    path: Path

    @classmethod
    @contextmanager
    def claim(cls, path: Path, command: str, settings: Mapping[str, Any]) -> Iterator[Self]:
        """Hold a folder that is empty, or that an earlier call with the same settings began."""
        run = cls(path)
        run.refuse_if_taken(command, settings)  # before the lock file would be left in someone else's folder
        lock = FileLock(path / LOCK, blocking=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(f"another run is using {path}; wait for it, or choose another --out") from None
        except OSError as error:
            raise InputError(f"cannot write to {path} ({error.strerror}); choose another --out") from None
        try:
            run.refuse_if_taken(command, settings)
            if not (path / "config.toml").exists():
                write_text(path / "config.toml", _toml(command, {**settings, "versions": _versions()}))
            yield run
        finally:
            lock.release()

    def refuse_if_taken(self, command: str, settings: Mapping[str, Any]) -> None:
        if not self.path.exists():
            return
        harmless = {LOCK, "config.toml" + PARTIAL, *LITTER}
        if self.path.is_dir() and {file.name for file in self.path.iterdir()} <= harmless:
            return
        try:
            stored = self.config()
        except InputError:
            raise InputError(
                f"{self.path} exists and is not this run's folder; choose another --out"
            ) from None
        if cause := _difference(stored, tomllib.loads(_toml(command, settings))):
            remedy = "choose another --out, or repeat that run's command to resume it"
            if self.format < RUN_FORMAT and stored["tersely"].get("command") == "train":
                command = f"tersely train {self.path}/config.toml --out {self.path}"
                remedy = f"choose another --out, or resume it with: {command}"
            elif self.format < RUN_FORMAT:
                cause = (
                    "it was made before version 0.5, which samples and grades differently, "
                    "so old results cannot be mixed with new ones"
                )
                remedy = "choose another --out. tersely report still opens it"
            raise InputError(f"{self.path} holds a different run ({cause}); {remedy}")

    @property
    def format(self) -> int:
        """That of a new run, unless the folder holds an older one."""
        try:
            return self.config()["tersely"]["format"]
        except InputError:
            return RUN_FORMAT

    def config(self) -> dict[str, Any]:
        try:
            config = tomllib.loads((self.path / "config.toml").read_text(encoding="utf-8"))
            newer = config["tersely"]["format"] > RUN_FORMAT
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.path} is not a run folder; give one made by train or eval --out"
            ) from None
        if newer:
            raise InputError(f"{self.path} was written by a newer tersely; upgrade to read it")
        return config

    @property
    def finished(self) -> bool:
        return (self.path / "summary.json").exists()

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def calls_path(self) -> Path:
        return self.path / "calls.jsonl"

    def summary(self) -> Summary:
        self.config()
        if not self.finished:
            raise InputError(f"the run in {self.path} is unfinished; repeat its command to resume it")
        with self._reading("summary.json") as text:
            return Summary.model_validate_json(text)

    def finish(self, summary: Summary) -> None:
        write_text(self.path / "summary.json", summary.model_dump_json(indent=2) + "\n")

    def preflight(self) -> Preflight | None:
        if not (self.path / "preflight.json").exists():
            return None
        with self._reading("preflight.json") as text:
            return Preflight.model_validate_json(text)

    def write_preflight(self, plan: Preflight) -> None:
        write_text(self.path / "preflight.json", plan.model_dump_json(indent=2) + "\n")

    def model_path(self, name: str) -> Path:
        return self.path / "models" / name

    def samples(self, name: str) -> list[Sample]:
        with self._reading(f"samples/{name}.jsonl") as text:
            return [Sample.model_validate_json(line) for line in text.split("\n") if line]

    def write_samples(self, name: str, samples: Iterable[Sample]) -> None:
        write_text(self.path / f"samples/{name}.jsonl", "".join(s.model_dump_json() + "\n" for s in samples))

    def metrics(self) -> list[dict[str, Any]]:
        if not (self.path / "metrics.jsonl").exists():
            return []
        with self._reading("metrics.jsonl") as text:
            return [json.loads(line) for line in text.split("\n") if line]

    def write_logs(self, stage: str, metrics: list[dict[str, Any]], rollouts: list[dict[str, Any]]) -> None:
        """Replace one stage's rows, so that those logged after its last checkpoint are not doubled."""
        metrics = [row for row in self.metrics() if row["stage"] != stage] + metrics
        for name, rows in {"metrics.jsonl": metrics, f"rollouts/{stage}.jsonl": rollouts}.items():
            if rows:
                write_text(self.path / name, "".join(json.dumps(row) + "\n" for row in rows))

    def cost(self, stage: str) -> StageCost:
        rows = [row for row in self.metrics() if row["stage"] == stage]
        return StageCost(name=stage, **{key: sum(row.get(key, 0) for row in rows) for key in TOTALS})

    @contextmanager
    def _reading(self, name: str) -> Iterator[str]:
        try:
            yield (self.path / name).read_text(encoding="utf-8")
        except (OSError, ValueError):
            raise InputError(f"{self.path / name} is missing or damaged; restore it, or run again") from None


def _toml(command: str, settings: Mapping[str, Any]) -> str:
    return tomli_w.dumps({"tersely": {"format": RUN_FORMAT, "command": command}, **settings})


def _difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """The first thing that tells two runs apart. A setting explains more than a hash does."""
    old, new = _flatten(stored), _flatten(wanted)
    changed = [key for key in new | old if old.get(key) != new.get(key)]
    for key in changed:
        if key == "tersely.command" or key.partition(".")[0] not in RECORDED:
            return f"{key} is {old.get(key)!r} there and {new.get(key)!r} here"
    for key in changed:
        if key.startswith("inputs."):
            return f"{key.removeprefix('inputs.')} has changed since"
    return "its problems, answers or traces are not the same" if "fingerprint" in changed else None


def _flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("tersely", "torch", "transformers", "tokenizers", "pyspellchecker"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
