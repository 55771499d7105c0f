"""Seconds from starting `tersely solve` until it prints one token, once the model's caches are made."""

import subprocess
import sys
import time
from statistics import median

from harness import SMOLLM3, parser

options = parser(__doc__, SMOLLM3).parse_args()
command = [
    sys.executable,
    "-u",
    "-m",
    "tersely",
    "solve",
    options.model,
    "What is 2 + 3?",
    "--max-tokens",
    "1",
]
timings = []
for _ in range(1 + options.repeats):
    began = time.monotonic()
    with subprocess.Popen([*command, "--dtype", options.dtype], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        timings.append(time.monotonic() - began)
        process.stdout.read()
print(f"{median(timings[1:]):.1f} s, after a first run of {timings[0]:.1f} s")
