"""Measure the scorers that strategies.py trained, and the others, for the table in docs/feedback.md."""

import argparse
import json
from pathlib import Path
from typing import Any

import tersely

JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct"

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("quickstart", type=Path, help="the run")
arguments.add_argument("processbench", type=Path, help="its gsm8k.json")
arguments.add_argument("--every", type=int, default=4, help="take one solution in this many")
arguments.add_argument("--out", type=Path, default=Path("runs/strategies"))
options = arguments.parse_args()
out, cot = options.out, options.quickstart / "models/cot-sft"
(out / "merits").mkdir(exist_ok=True)


def record(name: str, scorer: str | Path, file: Path, **settings: Any) -> None:
    if not (path := out / f"merits/{name}.json").exists():
        path.write_text(tersely.assess(scorer, file, **settings).model_dump_json())


tersely.eval(cot, samples=8, temperature=0.7, limit=300, out=out / "responses")
responses, outcome = out / "responses/samples/single.jsonl", out / "quickstart-outcome"
for title, scorer in {"rules": "rules", "outcome": outcome, "process": out / "quickstart-process"}.items():
    record(f"CoT-SFT--{title}", scorer, responses)

solutions = out / "processbench.json"
solutions.write_text(json.dumps(json.loads(options.processbench.read_text())[:: options.every]))
record("ProcessBench--outcome, SmolLM2-135M", out / "smollm2-scorer", solutions)
record("ProcessBench--judge, SmolLM2-135M", "judge", solutions, model=JUDGE, max_tokens=24)
