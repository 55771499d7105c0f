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
from tersely.models.local import LocalModel
from tersely.training.course import Course
from tersely.training.optimizer import Updater
from tersely.training.problems import gather_material
from tersely.training.recipe import RlStage
from tersely.training.rl import RlLearner
from tersely.training.sft import SftLearner

met: set[Problem] = set()


class Watched(Course):
    def encode(self, traces: Sequence[Any], give_up: bool = False) -> Any:
        met.update(Problem(action.state, problem.goal) for problem, actions in traces for action in actions)
        return super().encode(traces, give_up)


class WatchedRl(RlLearner):
    def _values(self, groups: Sequence[Any]) -> Any:
        episodes = [episode for group in groups for episode in group]
        met.update(Problem(step.state, e.problem.goal) for e in episodes for step in e.verdict.trace.steps)
        return super()._values(groups)


arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("run", type=Path)
run = Run(arguments.parse_args().run)
recipe, task = load_recipe(str(run.path / "config.toml"), {})
splits, name = gather_material(recipe, task, {}).splits, run.summary().final_model
while name:
    stage = recipe.stages[name]
    model = LocalModel.load(run.model_path(stage.start or name), trainable=True)
    course = Watched(model, task, splits["train"], f"{recipe.seed} {name}")
    if isinstance(stage, RlStage):
        learner, updater = WatchedRl(stage, course), Updater(model, stage, stage.updates)
        for update in range(stage.updates):
            for _ in learner.accumulate(update):
                updater.apply(update)
        stored = LocalModel.load(run.model_path(name)).network.parameters()
        assert all(map(torch.equal, model.network.parameters(), stored)), "the replay differs from the run"
    else:
        SftLearner(name, stage, course, 0)
    name = stage.start
unmet = [task.problem_id(problem) for problem in splits["test"] if problem not in met]
(run.path / "unmet.json").write_text(json.dumps(unmet))
print(f"{len(unmet)} of {len(splits['test'])} test problems stand in no training trace")
