"""Seconds from starting `tersely solve` to its exit after one token, once the model's caches are made."""

import subprocess
import sys
import time
from statistics import median

from harness import SMOLLM3, parser

options = parser(__doc__, SMOLLM3).parse_args()
command = [sys.executable, "-m", "tersely", "solve", options.model, "What is 2 + 3?", "--max-tokens", "1"]
timings = []
for _ in range(1 + options.repeats):
    began = time.monotonic()
    subprocess.run([*command, "--dtype", options.dtype], check=True, capture_output=True)
    timings.append(time.monotonic() - began)
print(f"{median(timings[1:]):.1f} s, after a first run of {timings[0]:.1f} s")
