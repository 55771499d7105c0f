"""Run contenders in turn, each in a process of its own, and print them side by side."""

import argparse
import json
import math
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch

from tersely.models.architectures import cache_shape
from tersely.models.loading import Placement
from tersely.models.local import LocalModel
from tersely.models.sources import locate
from tersely.tasks import Task, load_task

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

Row = dict[str, Any]


def parser(description: str | None, repeats: int) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--model", type=locate, default=SMOLLM2, help="a Hub name, model folder or run")
    arguments.add_argument("--repeats", type=int, default=repeats, help="timings to take the median of")
    arguments.add_argument("--json", action="store_true")
    return arguments


def load(source: str) -> tuple[LocalModel, Task]:
    model = LocalModel.load(source)
    model.network.to(model.placement.device)
    return model, load_task(model.metadata.task or "game-of-24")


def contend(name: str, script: str, job: Row, python: str = sys.executable) -> Row:
    """The median seconds and the peak memory of `contenders/SCRIPT.py` on the job."""
    print(f"running {name}", file=sys.stderr)
    device, dtype = Placement.choose()
    job = job | {"threads": torch.get_num_threads(), "device": device.type, "bf16": dtype == torch.bfloat16}
    path = Path(__file__).with_name("contenders") / f"{script}.py"
    done = subprocess.run([python, path], input=json.dumps(job), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
    result = json.loads(done.stdout.rpartition("RESULT ")[2].partition("\n")[0])
    return result | {"name": name, "seconds": median(result["timings"])}


@dataclass(frozen=True)
class Limits:
    """What this machine and model allow at best."""

    flops: float  # a second, in one large product
    bandwidth: float  # bytes read a second
    body: int  # multiplications a token in the layers' matrices
    head: int
    attention: int  # multiplications for each pair of tokens
    weight_bytes: int
    cache_bytes: int  # a token

    @classmethod
    def measure(cls, model: LocalModel) -> "Limits":
        network, config = model.network, model.network.config
        square = torch.randn(2048, 2048, dtype=network.dtype, device=network.device)
        large = torch.ones(2**27, dtype=network.dtype, device=network.device)
        layers, heads, channels = cache_shape(network)
        head = network.get_output_embeddings().weight.numel()
        body = sum(p.numel() for p in network.base_model.parameters() if p.ndim == 2) - head
        return cls(
            flops=2 * 2048**3 / _best(lambda: (square @ square)[0, 0].item()),
            bandwidth=large.nbytes / _best(lambda: large.sum().item()),
            body=body,
            head=head,
            attention=2 * layers * config.num_attention_heads * channels,
            weight_bytes=(body + head) * network.dtype.itemsize,
            cache_bytes=2 * layers * heads * channels * network.dtype.itemsize,
        )

    def forward(self, prompts: list[list[int]], lengths: list[int]) -> float:
        """Seconds for one pass over the responses, reading each distinct prompt once."""
        distinct = [len(prompt) for prompt in set(map(tuple, prompts))]
        pairs = sum(n * n / 2 for n in distinct)
        pairs += sum(n * (len(prompt) + n / 2) for prompt, n in zip(prompts, lengths, strict=True))
        products = self.body * sum(distinct) + (self.body + self.head) * sum(lengths) + self.attention * pairs
        return 2 * products / self.flops

    def sampling(self, prompts: list[list[int]], lengths: list[int]) -> float:
        """Seconds if each step took only the longer of its arithmetic and its reads from memory."""
        seconds = self.forward(prompts, [0] * len(prompts))
        for step in range(max(lengths)):
            seen = [len(prompt) + step for prompt, n in zip(prompts, lengths, strict=True) if n > step]
            products = (self.body + self.head) * len(seen) + self.attention * sum(seen)
            reads = self.weight_bytes + self.cache_bytes * sum(seen)
            seconds += max(2 * products / self.flops, reads / self.bandwidth)
        return seconds


def _best(work: Any) -> float:
    best = math.inf
    for _ in range(8):
        began = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - began)
    return best


def report(title: str, rows: list[Row], tokens: int, bound: float, limits: Limits, as_json: bool) -> None:
    """tersely's row comes first. `ratio` is its speed over that of the fastest peer."""
    ours = rows[0]
    for row in rows:
        row |= {"tokens_per_second": tokens / row["seconds"], "share_of_limit": bound / row["seconds"]}
    peer = min((row for row in rows if not row["name"].startswith("tersely")), key=lambda row: row["seconds"])
    summary = {
        "work": title,
        "ratio": peer["seconds"] / ours["seconds"],
        "memory_ratio": ours["peak_gb"] / peer["peak_gb"],
        "tokens": tokens,
        "bound_seconds": bound,
        "gflops": limits.flops / 1e9,
        "gb_per_second": limits.bandwidth / 1e9,
    }
    if as_json:
        print(json.dumps(summary | {"rows": rows}))
        return
    print(f"\n{title}: {tokens:,} tokens, at best {bound:.3g} s", end=" ")
    print(f"({summary['gflops']:.0f} GFLOP/s, {summary['gb_per_second']:.0f} GB/s)")
    print(f"{'':28}{'seconds':>9}{'tokens/s':>10}{'tersely':>9}{'peak GB':>9}{'of limit':>10}")
    for row in rows:
        print(
            f"{row['name']:28}{row['seconds']:9.3f}{row['tokens_per_second']:10,.1f}"
            f"{row['seconds'] / ours['seconds']:8.2f}x{row['peak_gb']:9.2f}{row['share_of_limit']:10.0%}"
        )
