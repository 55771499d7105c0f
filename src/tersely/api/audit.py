"""`tersely audit`."""

import json
import math
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from tersely.api.options import digest, require_writable
from tersely.audit.anatomy import Anatomy, prune
from tersely.audit.findings import Audit
from tersely.audit.waste import Measured, measure, sum_up
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.data import Source, source_digest, source_files, source_name
from tersely.data.atomic import write_text
from tersely.data.audits import EXPORTS, AuditFolder
from tersely.data.entries import Entry, read_log
from tersely.data.runs import Run
from tersely.data.tables.sources import STDIN, address, label
from tersely.evaluation.metrics import compare
from tersely.report.audit import Shelf, write_audit
from tersely.tasks import load_task

NOTED = 5  # broken lines a file; the rest are in the result


def audit(
    *files: Source,
    task: str | None = None,
    fields: Mapping[str, str] | None = None,
    tokenizer: str | None = None,
    price: float | None = None,
    export: bool = False,
    out: str | Path | None = None,
) -> Audit:
    """Find where logged reasoning was wasted. Several sources are compared with the first.

    `price` is for a million tokens. `export` also writes pruned traces and preference pairs to train on.
    """
    if price is not None and not 0 <= price < math.inf:
        raise InputError(f"price must be 0 or more, not {price}")
    files = tuple(list(each) if isinstance(each, Iterator) else each for each in files)  # read twice
    logs, rules, count = _logs(files), load_task(task, trusted=True) if task else None, _counter(tokenizer)
    read = [file.resolve() for log in logs.values() for file in source_files(log)]
    named = [str(file) for file in read if STDIN not in map(address, files)]
    inputs = digest([named, list(map(source_digest, logs.values())), task, sorted((fields or {}).items())])
    if out:
        require_writable(Path(out) / "audit.html")
    traces: dict[str, list[Measured]] = {name: [] for name in logs}
    broken: dict[str, list[str]] = {name: [] for name in logs}
    shelf = Shelf()
    with AuditFolder.claim(out, source_name(files[0]), inputs, read) as folder:
        outputs = _Outputs(folder, export)
        for name, log in logs.items():
            for entry in read_log(log, rules, fields or {}, broken[name].append):
                measured, anatomy = measure(entry, name, count)
                traces[name].append(measured)
                shelf.offer(measured.row, entry, anatomy)
                if entry.stated:
                    outputs.take(entry, measured, anatomy)
            _report_broken(label(log), broken[name], bool(traces[name]))
        exported = {str(folder.path / name): outputs.rows[name] for name in EXPORTS if export}
        result = _findings(traces, broken, price, folder.path, exported)
        folder.publish()
        write_text(folder.path / "audit.json", result.model_dump_json())
        write_audit(result, shelf, folder.path / "audit.html")
    return result


def _findings(
    traces: Mapping[str, list[Measured]],
    broken: Mapping[str, list[str]],
    price: float | None,
    folder: Path,
    exported: dict[str, int],
) -> Audit:
    problems = shlex.quote(str(folder / "problems.jsonl"))
    confirm = f"tersely eval MODEL --data {problems} --strategy single --strategy cap:tokens="
    each = [sum_up(name, traces[name], broken[name], price, confirm) for name in traces]
    pooled = [trace for name in traces for trace in traces[name]]
    lines = [f"{name}, {line}" for name in traces for line in broken[name]]
    first, *others = traces
    samples = {name: [trace.sample for trace in traces[name]] for name in traces}
    return Audit(
        **dict(sum_up(", ".join(traces), pooled, lines, price, confirm) if others else each[0]),
        files=each,
        comparisons=[c for name in others if (c := compare(name, samples[name], first, samples[first]))],
        report=str(folder / "audit.html"),
        exported=exported,
        rows=[trace.row for trace in pooled],
    )


def _logs(sources: tuple[Source, ...]) -> dict[str, Source]:
    """Each source under a short name. A run folder stands for its last row's samples."""
    if not sources:
        raise InputError("name at least one file of reasoning logs")
    logs: dict[str, Source] = {}
    for number, source in enumerate(sources, 1):
        if (written := address(source)) is None:
            logs[f"{source_name(source)} {number}"] = source
        elif ((path := Path(written)) / "config.toml").is_file():
            logs[str(path)] = path / f"samples/{Run(path).summary().results[-1].name}.jsonl"
        else:
            logs[label(source)] = source
    short = {Path(name).name or name: log for name, log in logs.items()}
    return short if len(short) == len(logs) else logs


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


def _report_broken(path: str, lines: list[str], usable: bool) -> None:
    if not usable:
        raise InputError(f"{path}, {lines[0]}" if lines else f"{path} has no rows; it needs a response")
    for line in lines[:NOTED]:
        note(f"left out {path}, {line}")


class _Outputs:
    """The data files, which are written a row at a time."""

    def __init__(self, folder: AuditFolder, export: bool) -> None:
        self.folder, self.export, self.rows, self.seen = folder, export, Counter[str](), set[str]()

    def take(self, entry: Entry, measured: Measured, anatomy: Anatomy) -> None:
        row, task = measured.row, entry.row.task
        if task.gradable(entry.row.problem) and measured.sample.problem not in self.seen:
            self.seen.add(measured.sample.problem)
            self._write("problems.jsonl", entry)
        if self.export and row.status == "correct" and (pruned := prune(entry, anatomy, row.extracted)):
            self._write("pruned.jsonl", entry, response=pruned)
            self._write("pairs.jsonl", entry, chosen=pruned, rejected=entry.response())

    def _write(self, name: str, entry: Entry, **responses: str) -> None:
        task, problem = entry.row.task, entry.row.problem
        row = {"task": task.spec, "problem": task.write_problem(problem), "answer": task.gold(problem)}
        history = {"history": [turn.message() for turn in problem.history]} if problem.history else {}
        self.folder.stream(name).write(json.dumps(row | history | responses) + "\n")
        self.rows[name] += 1
