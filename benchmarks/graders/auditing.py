"""How often `audit` finds the first right conclusion to within a step, and how its time and memory grow."""

import argparse
import itertools
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from prose import TELLINGS, near, retold

import tersely
from tersely.data.entries import read_log
from tersely.tasks import load_task

REAL = {
    "sonnet4_countdown": "gym:countdown",
    "sonnet4_word_ladder": "gym:word_ladder",
    "r1_blocksworld_3": "blocksworld",
}

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("--traces", type=Path, help="the folder of published traces that docs/audit.md names")
arguments.add_argument(
    "--sizes", type=int, nargs="*", default=[], help="logs of this many 20 kB traces to time"
)
arguments.add_argument("--like", choices=REAL, help="make those logs from this file of --traces, not of sums")
options = arguments.parse_args()
folder = tempfile.TemporaryDirectory()
log, out = Path(folder.name, "log.jsonl"), Path(folder.name, "out")


def write(rows: Iterable[dict[str, Any]]) -> Path:
    with log.open("w") as stream:
        stream.writelines(json.dumps(row) + "\n" for row in rows)
    return log


def long_sums(count: int) -> Iterator[dict[str, Any]]:
    """Four samples a problem, of about 130 paragraphs each, that come to the answer somewhere or never."""
    rng = random.Random(0)
    cues = ["Next", "Then", "Wait, let me check", "Alternatively", "Hmm", "So"]
    filler = (
        "which is what the remaining terms come to once the earlier ones have been taken into account — fine"
    )
    sums = [(a, b) for a in range(2, 99) for b in range(2, 99)]
    steps = [
        f"{rng.choice(cues)}, I take {a} + {b} = {a + b} here, {filler}, as far as I can see."
        for a, b in sums
    ]
    for index in range(count):
        gold, thought = 50 + index // 4 % 400, rng.choices(steps, k=130)
        if right := rng.random() < 0.7:
            thought.insert(rng.randrange(130), f"So the answer is {gold}.")
        final = f"\\boxed{{{gold + (not right)}}}"
        yield {
            "problem": f"Sum {index // 4}",
            "answer": gold,
            "reasoning": "\n\n".join(thought),
            "response": final,
        }


def repeated(count: int) -> Iterator[dict[str, Any]]:
    """The file's traces over and over, until there is as much text as that many of 20 kB hold."""
    path, left = options.traces / f"{options.like}.json", 20_000 * count
    for entry in itertools.cycle(list(read_log(path, load_task(REAL[options.like]), {}, print))):
        yield {
            "task": entry.row.task.spec,
            "problem": entry.row.task.write_problem(entry.row.problem),
            "response": entry.response(),
        }
        if (left := left - len(entry.response())) <= 0:
            return


for size in options.sizes:
    megabytes, began = (
        write((repeated if options.like else long_sums)(size)).stat().st_size / 1e6,
        time.perf_counter(),
    )
    subprocess.run(
        [sys.executable, "-m", "tersely", "audit", log, "--out", out], check=True, capture_output=True
    )
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"{megabytes:,.0f} MB: {seconds:.1f} s, {peak:.2f} GB", flush=True)
for spec in () if options.sizes else TELLINGS:
    rows, truths = zip(*retold(spec, 100), strict=True)
    found = tersely.audit(write(rows), task=spec, out=out).rows
    hits = [
        near(row["reasoning"], ours.first_correct_char, n)
        for row, ours, n in zip(rows, found, truths, strict=True)
    ]
    print(f"{spec} as prose: {sum(hits)} of {len(hits)}")
for name, task in REAL.items() if options.traces else ():
    labels = json.loads(Path(__file__).with_name("first_conclusions.json").read_text())
    texts = [
        entry.reasoning for entry in read_log(options.traces / f"{name}.json", load_task(task), {}, print)
    ]
    found = tersely.audit(options.traces / f"{name}.json", task=task, out=out).rows
    for part in ("development", "held out"):
        own = {int(index): truth for index, truth in labels[part][name].items()}
        hits = [near(texts[index], found[index].first_correct_char, truth) for index, truth in own.items()]
        print(f"{name}, {part}: {sum(hits)} of {len(hits)}")
