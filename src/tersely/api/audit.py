"""`tersely audit`."""

import json
import math
import shlex
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tersely.analysis.anatomy import Anatomy, prune
from tersely.analysis.findings import Audit
from tersely.analysis.metrics import compare
from tersely.analysis.waste import Measured, measure, sum_up
from tersely.api.options import require_writable
from tersely.data.atomic import PARTIAL, atomic, write_text
from tersely.data.logs import Entry, read_log
from tersely.data.runs import Run
from tersely.errors import InputError
from tersely.pages.audit import Shelf, write_audit
from tersely.progress import note
from tersely.tasks import load_task

WRITTEN = ("audit.json", "audit.html", "problems.jsonl", "pruned.jsonl", "pairs.jsonl")
NOTED = 5  # broken lines a file; the rest are in the result


def audit(
    *files: str | Path,
    task: str | None = None,
    fields: Mapping[str, str] | None = None,
    tokenizer: str | None = None,
    price: float | None = None,
    export: bool = False,
    out: str | Path | None = None,
) -> Audit:
    """Find where logged reasoning was wasted. Several files are compared with the first.

    `price` is for a million tokens. `export` also writes pruned traces and preference pairs to train on.
    """
    if price is not None and not 0 <= price < math.inf:
        raise InputError(f"price must be 0 or more, not {price}")
    logs, rules, count = _logs(files), load_task(task, trusted=True) if task else None, _counter(tokenizer)
    folder = _folder(out or Path("runs", f"audit-{Path(files[0]).stem}"), logs)
    problems = shlex.quote(str(folder / "problems.jsonl"))
    confirm = f"tersely eval MODEL --data {problems} --strategy single --strategy cap:tokens="
    traces: dict[str, list[Measured]] = {name: [] for name in logs}
    broken: dict[str, list[str]] = {name: [] for name in logs}
    shelf = Shelf()
    with _Outputs(folder, export) as outputs:
        for name, path in logs.items():
            for entry in read_log(path, rules, fields or {}, broken[name].append):
                measured, anatomy = measure(entry, name, count)
                traces[name].append(measured)
                shelf.offer(measured.row, entry, anatomy)
                if entry.stated:
                    outputs.take(entry, measured, anatomy)
            _report_broken(path, broken[name], bool(traces[name]))
    each = [sum_up(name, traces[name], broken[name], price, confirm) for name in logs]
    pooled = [trace for name in logs for trace in traces[name]]
    lines = [f"{name}, {line}" for name in logs for line in broken[name]]
    first, *others = logs
    samples = {name: [trace.sample for trace in traces[name]] for name in logs}
    result = Audit(
        **dict(sum_up(", ".join(logs), pooled, lines, price, confirm) if others else each[0]),
        files=each,
        comparisons=[c for name in others if (c := compare(name, samples[name], first, samples[first]))],
        report=str(folder / "audit.html"),
        exported={str(folder / name): outputs.rows[name] for name in WRITTEN[3:] if export},
        rows=[trace.row for trace in pooled],
    )
    write_text(folder / "audit.json", result.model_dump_json())
    write_audit(result, shelf, folder / "audit.html")
    return result


def _logs(files: tuple[str | Path, ...]) -> dict[str, Path]:
    """Each file under a short name. A run folder stands for its last row's samples."""
    paths = list(dict.fromkeys(map(Path, files)))
    if not paths:
        raise InputError("name at least one file of reasoning logs")
    names = [path.name for path in paths] if len({p.name for p in paths}) == len(paths) else map(str, paths)
    return {
        name or str(path): path / f"samples/{Run(path).summary().results[-1].name}.jsonl"
        if path.is_dir()
        else path
        for name, path in zip(names, paths, strict=True)
    }


def _folder(out: str | Path, logs: Mapping[str, Path]) -> Path:
    """One that is new, or holds only an earlier audit."""
    require_writable((folder := Path(out)) / "audit.html")
    held = {file.name.removesuffix(PARTIAL) for file in folder.iterdir()} if folder.exists() else set()
    ours = held <= set(WRITTEN) and (not held or "audit.json" in held)
    if not ours or any(path.resolve().parent == folder.resolve() for path in logs.values()):
        raise InputError(f"{folder} holds other files; choose another --out")
    return folder


def _counter(name: str | None) -> Callable[[str], int] | None:
    if name is None:
        return None
    if not find_spec("tokenizers"):
        raise InputError("--tokenizer needs the tokenizers package; run: pip install tokenizers")
    from tokenizers import Tokenizer

    file = Path(name) / "tokenizer.json" if Path(name).is_dir() else Path(name)
    try:
        loaded = Tokenizer.from_file(str(file)) if file.is_file() else Tokenizer.from_pretrained(name)
    except Exception:  # it raises no narrower kind
        raise InputError(
            f"cannot load the tokenizer {name}; give a Hub name, a model folder or tokenizer.json"
        ) from None
    loaded.no_truncation()
    loaded.no_padding()
    return lambda text: len(loaded.encode(text, add_special_tokens=False))


def _report_broken(path: Path, lines: list[str], usable: bool) -> None:
    if not usable:
        raise InputError(
            f"{path}, {lines[0]}" if lines else f"{path} has no rows; it needs at least one response"
        )
    for line in lines[:NOTED]:
        note(f"left out {path}, {line}")


class _Outputs(ExitStack):
    """Data files that are written a row at a time, and appear only if the whole audit succeeds."""

    def __init__(self, folder: Path, export: bool) -> None:
        super().__init__()
        self.folder, self.export, self.rows, self.seen = folder, export, Counter[str](), set[str]()
        self.streams: dict[str, Any] = {}

    def take(self, entry: Entry, measured: Measured, anatomy: Anatomy) -> None:
        row, task = measured.row, entry.task
        if task.gradable(entry.problem) and measured.sample.problem not in self.seen:
            self.seen.add(measured.sample.problem)
            self._write("problems.jsonl", entry)
        if self.export and row.status == "correct" and (pruned := prune(entry, anatomy, row.extracted)):
            self._write("pruned.jsonl", entry, response=pruned)
            self._write("pairs.jsonl", entry, chosen=pruned, rejected=entry.response())

    def _write(self, name: str, entry: Entry, **responses: str) -> None:
        if name not in self.streams:
            partial = self.enter_context(atomic(self.folder / name))
            self.streams[name] = self.enter_context(partial.open("w", encoding="utf-8"))
        task, problem = entry.task, entry.problem
        row = {"task": task.spec, "problem": task.write_problem(problem), "answer": task.gold(problem)}
        self.streams[name].write(json.dumps(row | responses) + "\n")
        self.rows[name] += 1
