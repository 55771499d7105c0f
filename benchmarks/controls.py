"""What each part of the quickstart adds: vary one stage of a finished run, and measure the result."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import tomli_w

import tersely
from tersely.analysis.metrics import summarise
from tersely.data.rows import Row
from tersely.data.runs import Run
from tersely.models.engine import Engine
from tersely.models.local import LocalModel
from tersely.records import Result
from tersely.strategies import Single
from tersely.strategies.running import run as run_one
from tersely.tasks import draw_problems, load_task
from tersely.training.algorithms import ALGORITHMS
from tersely.waiting import wait_for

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
    for length in (10, 20, 37)
}
ALONE = rl | {"coached": 0, "drills": 0, "lesson_steps": 1, "scratch_rate": 0.001}
STAGES = LENGTHS | {name.replace("++", "-pp"): ALONE | {"algorithm": name} for name in ALGORITHMS}
STAGES |= {
    "more-sft": sft | {"start": "aot-sft", "updates": longer, "traces": 10**6},
    "lessons-only": rl | {"policy": 0, "kl": 0},
    "restarts": sft | {"style": "restarts", "length": 4, "spread": 2, "batch": 100, "scratch_rate": 0.003},
}


def vary(name: str, stage: dict[str, Any], test: int) -> Run:
    recipe = config | {"stages": {name: {key: stage[key] for key in stage.keys() - {"start"}}}}
    out = Run(run.path.with_name(f"{run.path.name}-{name}"))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "control.toml")).write_text(tomli_w.dumps(recipe))
        tersely.train(path, model=run.model_path(stage["start"]), set={"problems.test": test}, out=out.path)
    return out


def validate(name: str, folder: Path) -> Result:
    model = LocalModel.load(folder)
    task = load_task(model.card.task)
    rows = [Row(task, p) for p in draw_problems(task, "validation", config["problems"]["validation"])]
    return summarise(
        f"{name} (validation)",
        wait_for(run_one(Single(), Engine(model), rows, model.card.decoding(), config["seed"])).samples,
    )


def measure(name: str) -> Result:
    test = config["problems"]["test"]
    if name == "retry":  # as many tries as fit in the limit that the other models have
        strategy = f"retry:attempts={config['max_tokens'] // 42},temperature=0.6"
        return tersely.eval(run.model_path("cot-sft"), strategy=strategy, limit=test).results[0]
    if name == "length-5":
        return validate(name, run.model_path("aot-sft"))
    if name in LENGTHS:  # a length is chosen on validation, so these leave the test problems alone
        return validate(name, vary(name, STAGES[name], 1).model_path(name))
    return vary(name, STAGES[name], test).summary().results[0]


for control in options.controls or ["retry", "length-5", *STAGES]:
    result = measure(control)
    low, high = result.accuracy_ci
    print(
        f"{result.name}: {result.accuracy:.1%} ({low:.1%} to {high:.1%}) in {result.mean_steps:.1f} steps, "
        f"{result.mean_steps_solved or 0:.1f} if solved, {result.first_try:.1%} at the first try",
        flush=True,
    )
