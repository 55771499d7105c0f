"""Run contenders in turn, each in a process of its own, and print them side by side."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

import torch
from limits import Limits

from tersely.models.loading import Placement
from tersely.models.local import LocalModel
from tersely.models.sources import locate
from tersely.tasks import Task, load_task

SMOLLM2, SMOLLM3 = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"

Row = dict[str, Any]


def parser(description: str | None, model: str = SMOLLM2) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--model", type=locate, default=model, help="a Hub name, model folder or run")
    arguments.add_argument("--dtype", default="auto", help="tersely's; the peers get their nearest")
    arguments.add_argument("--repeats", type=int, default=3, help="timings to take the median of")
    arguments.add_argument("--json", action="store_true")
    return arguments


def load(options: argparse.Namespace) -> tuple[LocalModel, Task]:
    """It also settles the options' dtype."""
    model = LocalModel.load(options.model, Placement.choose(dtype=options.dtype, source=options.model))
    options.dtype = model.placement.name
    return model, load_task(model.metadata.task or "game-of-24")


def contend(name: str, script: str, job: Row, python: str = sys.executable) -> Row:
    """The median seconds and the peak memory of `contenders/SCRIPT.py` on the job."""
    print(f"running {name}", file=sys.stderr)
    device, dtype, _ = Placement.choose(dtype=job["dtype"])
    job = job | {"threads": torch.get_num_threads(), "device": device.type, "bf16": dtype == torch.bfloat16}
    path = Path(__file__).with_name("contenders") / f"{script}.py"
    done = subprocess.run([python, path], input=json.dumps(job), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
    result = json.loads(done.stdout.rpartition("RESULT ")[2].partition("\n")[0])
    print("  seconds:", *(f"{each:.3g}" for each in result["timings"]), file=sys.stderr)
    return result | {"name": name, "seconds": median(result["timings"])}


def report(title: str, rows: list[Row], tokens: int, bound: float, limits: Limits, as_json: bool) -> None:
    """tersely's row comes first. `ratio` is its speed over that of the fastest peer, 4 bits aside."""
    ours = rows[0]
    for row in rows:
        row |= {"tokens_per_second": tokens / row["seconds"], "share_of_limit": bound / row["seconds"]}
    peers = [row for row in rows if not row["name"].startswith("tersely") and "Q4" not in row["name"]]
    peer = min(peers or rows, key=lambda row: row["seconds"])
    summary = {
        "work": title,
        "ratio": peer["seconds"] / ours["seconds"],
        "memory_ratio": ours["peak_gb"] / peer["peak_gb"],
        "tokens": tokens,
        "bound_seconds": bound,
        "gflops": limits.flops / 1e9,
        "int8_gops": limits.int8_ops / 1e9,
        "gb_per_second": limits.bandwidth / 1e9,
    }
    if as_json:
        print(json.dumps(summary | {"rows": rows}))
        return
    print(f"\n{title}: {tokens:,} tokens, at best {bound:.3g} s", end=" ")
    rates = f"{summary['gflops']:.0f} GFLOP/s, {summary['int8_gops']:.0f} in int8"
    print(f"({rates}, {summary['gb_per_second']:.0f} GB/s)")
    print(f"{'':28}{'seconds':>9}{'tokens/s':>10}{'tersely':>9}{'peak GB':>9}{'of limit':>10}")
    for row in rows:
        print(
            f"{row['name']:28}{row['seconds']:9.3f}{row['tokens_per_second']:10,.1f}"
            f"{row['seconds'] / ours['seconds']:8.2f}x{row['peak_gb']:9.2f}{row['share_of_limit']:10.0%}"
        )
