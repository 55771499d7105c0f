"""A contender's side of the harness: the job comes on stdin, and the result goes to stdout."""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import psutil

WARM_UP = 4  # sequences of two tokens, which every sampler writes before it is timed

job = SimpleNamespace(**json.load(sys.stdin))


def timed(work: Callable[[], object], reset: Callable[[], object] = lambda: None) -> list[float]:
    timings = []
    for _ in range(job.repeats):
        reset()
        began = time.perf_counter()
        work()
        timings.append(time.perf_counter() - began)
    return timings


def finish(timings: list[float], pid: int | None = None) -> None:
    """Memory is the peak resident size of a process and its children, or the GPU's peak allocation."""
    root = psutil.Process(pid)
    statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in (root, *root.children(True))]
    peak = 1024 * sum(map(int, re.findall(r"VmHWM:\s+(\d+)", "".join(statuses))))
    if job.device == "cuda" and "torch" in sys.modules:
        peak = sys.modules["torch"].cuda.max_memory_allocated()
    print("RESULT", json.dumps({"timings": timings, "peak_gb": peak / 1e9}), flush=True)
