"""What each part of the quickstart adds: vary one stage of a finished run, and measure the result."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import tomli_w
from problem_files import problem_file

import tersely
from tersely.core.results import Result
from tersely.data.runs import Run
from tersely.training.rl.algorithms import ALGORITHMS

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("run", type=Path)
arguments.add_argument("controls", nargs="*", help="by default, all of them")
options = arguments.parse_args()

run = Run(options.run)
config, seconds = run.config(), {stage.name: stage.seconds for stage in run.summary().stages}
sft, rl = config["stages"]["aot-sft"], config["stages"]["aot-o3"]
longer = round(sft["updates"] * seconds["aot-o3"] / seconds["aot-sft"])
LENGTHS = {  # each gets about as many tokens as the run's own AoT-SFT stage
    f"length-{length}": sft | {"length": length, "batch": round(sft["batch"] * 6 / length)}
    for length in (10, 30, 60)
}
ALONE = rl | {"coached": 0, "drills": 0, "lesson_steps": 1, "scratch_rate": 0.001}
STAGES = LENGTHS | {name.replace("++", "-pp"): ALONE | {"algorithm": name} for name in ALGORITHMS}
SEARCHED = sft | {"max_steps": 60, "batch": 12}
PAPER = {  # its sizes and values; the model, the compact form and the rates stay ours
    "paper-sft": sft | {"length": 20, "batch": 128},
    "paper-o3": ALONE
    | {"start": "paper-sft", "updates": 50, "batch": 32, "temperature": 1.0, "max_tokens": 720}
    | {"alpha": 0.02, "kl": 0.1, "centre_kappa": False},
}
STAGES |= {
    "kappa-0": ALONE | {"kappa": 0},
    "alpha-0": ALONE | {"alpha": 0},
    "summed": ALONE | {"summed": True},
    "monte-carlo": ALONE | {"feedback": "monte-carlo-1", "feedback_share": 1},
    "dfs": SEARCHED | {"style": "dfs"},
    "best-first": SEARCHED | {"style": "best-first"},
    "more-sft": sft | {"start": "aot-sft", "updates": longer, "traces": 10**6},
    "lessons-only": rl | {"policy": 0, "kl": 0},
    "restarts": sft | {"style": "restarts", "length": 4, "spread": 2, "batch": 100, "scratch_rate": 0.003},
}


def folder(name: str) -> Path:
    return run.path.with_name(f"{run.path.name}-{name}")


def vary(name: str, stages: dict[str, dict[str, Any]], changes: dict[str, Any]) -> Result:
    """The first stage goes on from one of the run's models."""
    (first, stage), *_ = stages.items()
    recipe = config | {"stages": stages | {first: {key: stage[key] for key in stage.keys() - {"start"}}}}
    with tempfile.TemporaryDirectory() as temporary:
        (path := Path(temporary, "control.toml")).write_text(tomli_w.dumps(recipe))
        return tersely.train(
            path, model=run.model_path(stage["start"]), set=changes, out=folder(name)
        ).results[-1]


def validate(name: str, model: Path) -> Result:
    data = problem_file(folder("validation.jsonl"), run.summary().task, None, "validation", 500)
    return tersely.eval(model, data=data, out=folder(f"{name}-validation")).results[0]


def measure(name: str) -> Result:
    if name == "retry":  # the budget is the limit that the other models have
        cot, test = run.model_path("cot-sft"), config["problems"]["test"]
        strategy = f"retry:attempts=100,temperature=0.6,budget={config['max_tokens']}"
        return tersely.eval(cot, strategy=strategy, limit=test, out=folder(name)).results[0]
    if name == "length-5":
        return validate(name, run.model_path("aot-sft"))
    if name in LENGTHS:  # a length is chosen on validation, so these leave the test problems alone
        vary(name, {name: STAGES[name]}, {"problems.test": 1, "problems.validation": 100})
        return validate(name, folder(name))
    if name == "paper":
        return vary(name, PAPER, {"temperatures": [0], "problems.validation": 1})
    return vary(name, {name: STAGES[name]}, {})


for control in options.controls or ["retry", "paper", "length-5", *STAGES]:
    result = measure(control)
    print(f"{control}: {result.accuracy:.1%} in {result.mean_steps:.1f} steps", flush=True)
