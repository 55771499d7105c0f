"""Find the test problems that stand inside a training trace, as a state on the way to the same goal.

Traces are not stored, so it remakes them and replays the RL stage. Use as many threads as the run did.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tersely.api.recipe_files import load_recipe
from tersely.core.records import Problem
from tersely.data.runs import Run
from tersely.inference.local import LocalSampler
from tersely.models.local import LocalModel
from tersely.tasks.puzzles import solver
from tersely.training.context import StageContext
from tersely.training.datasets import load_datasets
from tersely.training.methods.rl import RlTrainer
from tersely.training.optimizer import Optimizer

met: set[Problem] = set()
write = solver.write


def watched_write(task: Any, problem: Problem, actions: Sequence[Any], *rest: Any) -> Any:
    met.update(Problem(action.state, problem.goal) for action in actions)
    return write(task, problem, actions, *rest)


class WatchedRl(RlTrainer):
    def rewards(self, groups: Sequence[Any]) -> Any:
        episodes = [episode for group in groups for episode in group]
        met.update(Problem(step.state, e.problem.goal) for e in episodes for step in e.verdict.trace.steps)
        return super().rewards(groups)


solver.write = watched_write
arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("run", type=Path)
run = Run(arguments.parse_args().run)
recipe, task = load_recipe(str(run.path / "config.toml"), {})
splits, name = load_datasets(recipe, task, {}).splits, run.summary().final_model
while name != "base":
    stage = recipe.stages[name]
    model = LocalModel.load(run.model_path(name if stage.start == "base" else stage.start), lora=0)
    context = StageContext(name, LocalSampler(model), task, splits["train"], f"{recipe.seed} {name}")
    if stage.kind == "rl":
        trainer, optimizer = WatchedRl(stage, context), Optimizer(stage.optimizer, context, stage.updates)
        for update in range(stage.updates):
            for _ in trainer.train_step(update):
                optimizer.step(update)
        stored = LocalModel.load(run.model_path(name)).network.parameters()
        assert all(map(torch.equal, model.network.parameters(), stored)), "the replay differs from the run"
    else:
        stage.trainer(context)
    name = stage.start
unmet = [task.problem_id(problem) for problem in splits["test"] if problem not in met]
(run.path / "unmet.json").write_text(json.dumps(unmet))
print(f"{len(unmet)} of {len(splits['test'])} test problems stand in no training trace")
