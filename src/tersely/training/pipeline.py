"""Run a recipe's stages in a run folder, skipping whatever an earlier attempt finished."""

import random
import time
from collections.abc import Sequence

from tersely.analysis.metrics import compare, summarise
from tersely.data.atomic import atomic
from tersely.data.rows import Row
from tersely.data.runs import Run
from tersely.models.base import Card
from tersely.models.local import LocalModel
from tersely.models.scratch import scratch_network, scratch_tokenizer
from tersely.progress import note
from tersely.records import Sample, StageCost, Summary
from tersely.strategies import Single
from tersely.tasks import Split, Task
from tersely.training.heap import recycling
from tersely.training.loop import TOTALS, Learner, checkpoint_path, fit
from tersely.training.problems import Splits
from tersely.training.recipe import Recipe, SftStage
from tersely.training.rl import RlLearner
from tersely.training.sft import Course, SftLearner, require_enough

PREFLIGHT_TRACES = 50


class Pipeline:
    def __init__(self, recipe: Recipe, task: Task, splits: Splits) -> None:
        """Everything that can refuse the recipe happens here, before a folder is made."""
        self.recipe, self.task, self.splits = recipe, task, splits
        model = self._base_model()
        self.stages = {
            name: stage
            for name, stage in recipe.stages.items()
            if model.card.scratch or not stage.scratch_only
        }
        course, problems = Course(model, task, splits["train"], ""), splits["train"][:PREFLIGHT_TRACES]
        for name, stage in self.stages.items():
            if isinstance(stage, SftStage):
                require_enough(
                    name, len(course.demonstrate(stage, problems, random.Random(0))), len(problems)
                )

    def _base_model(self) -> LocalModel:
        recipe = self.recipe
        if recipe.model is None:
            tokenizer = scratch_tokenizer(self.task)
            network = scratch_network(recipe.scratch, tokenizer, recipe.seed)
            model = LocalModel(network, tokenizer, Card(scratch=True, prompt="bare"))
        else:
            model = LocalModel.load(recipe.model, trainable=True)
        trained = {"task": self.task.spec, "form": recipe.form, "max_tokens": recipe.max_tokens}
        model.card = model.card.model_copy(update=trained)
        return model

    def run(self, run: Run) -> Summary:
        for number, name in enumerate(self.stages, 1):
            if not run.model_path(name).exists():
                note(f"stage {number} of {len(self.stages)}: {name}")
                with recycling():
                    self._train(run, name)
            checkpoint_path(run, name).unlink(missing_ok=True)
        return self._test(run)

    def _train(self, run: Run, name: str) -> None:
        stage, began = self.stages[name], time.monotonic()
        start = stage.start
        while start is not None and start not in self.stages:
            start = self.recipe.stages[start].start
        model = LocalModel.load(run.model_path(start), trainable=True) if start else self._base_model()
        course = Course(model, self.task, self.splits["train"], f"{self.recipe.seed} {name}")
        learner: Learner
        if isinstance(stage, SftStage):
            matched = sum(_cost(run, other).supervised_tokens for other in stage.match)
            learner = SftLearner(name, stage, course, matched)
        else:
            learner = RlLearner(stage, course)
        fit(run, name, stage, model, learner, time.monotonic() - began)
        signal = [row["signal"] for row in run.metrics() if row["stage"] == name and "signal" in row]
        if signal and not any(signal):
            note(f"{name}: RL had no signal, as each problem's responses scored alike; try other problems")
        if stage.evaluate:
            self._choose_temperature(model, name)
        with atomic(run.model_path(name)) as partial:
            model.save(partial)

    def _sample(
        self, model: LocalModel, split: Split, label: str, temperature: float | None = None
    ) -> list[Sample]:
        rows = [Row(self.task, problem) for problem in self.splits[split]]
        return Single().run(model, rows, model.card.decoding(temperature), self.recipe.seed, label=label)

    def _choose_temperature(self, model: LocalModel, name: str) -> None:
        """Each model gets the temperature at which it is most accurate, then shortest, on validation."""
        results = {
            temperature: summarise(name, self._sample(model, "validation", f"{name} validation", temperature))
            for temperature in self.recipe.temperatures
        }
        best = max(results, key=lambda t: (results[t].accuracy, -results[t].mean_steps))
        model.card = model.card.model_copy(update={"temperature": best})
        note(
            f"{name}: {results[best].accuracy:.1%} on validation in {results[best].mean_steps:.1f} steps, "
            f"at temperature {best:g}"
        )

    def _test(self, run: Run) -> Summary:
        """The final model is the last one that is not a matched baseline, and its row comes last."""
        evaluated = [name for name, stage in self.stages.items() if stage.evaluate]
        names = sorted(evaluated, key=lambda name: not getattr(self.stages[name], "match", None))
        samples: dict[str, Sequence[Sample]] = {}
        results = []
        for name in names:
            model = LocalModel.load(run.model_path(name))
            samples[name] = self._sample(model, "test", f"{name} test")
            run.write_samples(name, samples[name])
            results.append(summarise(name, samples[name], model.card.decoding()))
        final = names[-1]
        comparisons = [compare(final, samples[final], name, samples[name]) for name in names[:-1]]
        return Summary(
            task=self.task.spec,
            results=results,
            comparisons=list(filter(None, comparisons)),
            stages=[_cost(run, name) for name in self.stages],
            final_model=final,
        )


def _cost(run: Run, name: str) -> StageCost:
    rows = [row for row in run.metrics() if row["stage"] == name]
    return StageCost(name=name, **{key: sum(row.get(key, 0) for row in rows) for key in TOTALS})
