"""Time each command from start to exit, on an input and on one ten times as large. RUN is a quickstart's."""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

from tersely.data.runs import Run
from tersely.data.tables import write_records
from tersely.tasks import draw_problems, load_task

TERSELY = [sys.executable, "-m", "tersely"]
# In order, as some read what others wrote. Each has the size of its small input.
COMMANDS = {
    "traces": (2_000, "traces", "traces --task game-of-x --count {n} --out {k}.jsonl"),
    "grade": (2_000, "traces", "grade {k}.jsonl"),
    "audit": (2_000, "traces", "audit {k}.jsonl --out audit{k}"),
    "assess": (2_000, "traces", "assess rules {k}.jsonl"),
    "export": (2_000, "problems", "export trl --task game-of-x --data all{k}.jsonl --out export{k}"),
    "eval": (300, "problems", "eval {run} --limit {n} --out eval{k}"),
    "report": (300, "responses", "report eval{k} --out {k}.html"),
    "solve": (10, "samples", "solve {run} 2,3,5,7,9->21 --strategy best-of-n:samples={n}"),
    "train": (
        4,
        "updates",
        "train self-correct --model {run}/models/cot-sft --out train{k} --set problems={{validation=9,test=9,"
        "train=999}} --set stages.corrections.updates=1 --set stages.second-attempts.updates=1 "
        "--set stages.score.updates={n}",
    ),
}
REQUESTS = 100
TASK = load_task("game-of-x")


def timed(command: str) -> str:
    began = time.monotonic()
    process = subprocess.Popen(
        TERSELY + command.split(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{time.monotonic() - began:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB"


def served(run: Path) -> list[str]:
    """Once it is up, with 16 requests at a time."""
    problems = [sample.problem for sample in Run(run).samples("aot-o3")]
    with subprocess.Popen(
        [*TERSELY, "serve", run, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        client = openai.OpenAI(base_url=re.search(r"http\S+", server.stderr.readline())[0], api_key="none")

        def ask(problem: str) -> object:
            return client.chat.completions.create(
                model="any", messages=[{"role": "user", "content": problem}]
            )

        times = []
        for count in (1, REQUESTS, 10 * REQUESTS):
            began = time.monotonic()
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(ask, problems[:count]))
            times.append(f"{time.monotonic() - began:.1f} s")
        server.send_signal(signal.SIGTERM)
    return times[1:]


arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("run", type=Path)
run = arguments.parse_args().run.resolve()
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    for k in (1, 10):
        sizes = {"train": 1_600 * k, "validation": 200 * k, "test": 200 * k}
        drawn = [p for split, count in sizes.items() for p in draw_problems(TASK, split, count)]
        write_records(Path(f"all{k}.jsonl"), [{"problem": TASK.write_problem(p)} for p in drawn])
    for name, (size, unit, command) in COMMANDS.items():
        figures = [timed(command.format(n=size * k, k=k, run=run)) for k in (1, 10)]
        print(f"| `{name}` | {size:,} {unit} |", " | ".join(figures), "|", flush=True)
    print(f"| `serve` | {REQUESTS} requests |", " | ".join(served(run)), "|")
