"""What 8 bits cost: the mean KL from fp32 on the model's own thinking, beside that of llama.cpp's Q8_0."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
import traces
from contenders.to_gguf import converted
from harness import SMOLLM3, load, parser

from tersely.inference.backends.cpu.runner import CpuRunner
from tersely.models.loading import Placement
from tersely.models.local import LocalModel

LENGTH = 768  # tokens of each trace, with its prompt; llama.cpp scores the second half
FLOOR = 16  # nats below the likeliest token, at which llama.cpp's file of log-probs ends

arguments = parser(__doc__, SMOLLM3)
arguments.add_argument("--traces", required=True, help=traces.HELP)
arguments.add_argument("--count", type=int, default=6, help="traces to use")
arguments.add_argument("--llama", help="the folder of llama.cpp's programs")
arguments.set_defaults(dtype="int8")
options = arguments.parse_args()


def logprobs(model: LocalModel) -> torch.Tensor:
    """Through the sampler's own kernels and cache."""
    runner, found = CpuRunner(model.network, 2 * LENGTH, int8=False), []
    for ids in texts:
        runner.prefill([tuple(ids[: LENGTH // 2])], [0])
        logits = runner.decode([ids[LENGTH // 2 : -1]], [LENGTH // 2])
        found.append(torch.from_numpy(logits[:, : runner.model.head.outputs]).log_softmax(1))
        runner.keep([])
    return torch.cat(found)


def write_for_llama(path: Path, exact: torch.Tensor) -> None:
    """As `llama-perplexity --save-all-logits` would: the tokens, then the log-probs in 16 bits."""
    with path.open("wb") as file:
        file.write(
            b"_logits_" + np.array([LENGTH, exact.shape[1], len(texts), *np.ravel(texts)], np.int32).tobytes()
        )
        for row in exact.numpy():
            scale, lowest = FLOOR / 65535, row.max() - FLOOR
            levels = np.pad(np.rint((row - lowest).clip(0) / scale), (0, len(row) % 2))
            file.write(np.array([scale, lowest], np.float32).tobytes() + levels.astype(np.uint16).tobytes())


model, _ = load(options)
whole = [
    prompt + ids for _, prompt, ids in traces.read_traces(model, options.traces) if len(prompt) < LENGTH // 2
]
texts = [ids[:LENGTH] for ids in whole if len(ids) >= LENGTH][: options.count]
ours = logprobs(model)
del model
exact = logprobs(LocalModel.load(options.model, Placement.choose("cpu", "float32")))
kl = torch.cat([(p.exp() * (p - q)).sum(1) for p, q in zip(exact.split(64), ours.split(64), strict=True)])
same = (exact.argmax(1) == ours.argmax(1)).float().mean()
print(f"{len(kl):,} tokens of {len(texts)} traces")
print(f"tersely: mean KL {kl.mean():.5f}, 99th percentile {kl.quantile(0.99):.4f}, same top token {same:.1%}")
if options.llama:
    with tempfile.TemporaryDirectory() as folder:
        write_for_llama(base := Path(folder, "logprobs"), exact)
        command = [
            Path(options.llama, "llama-perplexity"),
            "-m",
            converted(options.model, "Q8_0", options.llama),
        ]
        command += ["-c", LENGTH, "-b", LENGTH, "-t", torch.get_num_threads(), "--kl-divergence"]
        done = subprocess.run(
            [*map(str, command), "--kl-divergence-base", base], capture_output=True, text=True
        )
    lines = re.findall(r"^(?:Mean +KLD|99\.0% +KLD|Same top p):.*", done.stdout + done.stderr, re.M)
    print("llama.cpp, Q8_0:", *lines or [done.stderr[-2000:]], sep="\n  ")
