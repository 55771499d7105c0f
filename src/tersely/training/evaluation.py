"""Measure a run's models: on validation to make choices, and on the test split once at the end."""

from collections.abc import Callable, Sequence
from statistics import fmean

from tersely.analysis.metrics import compare, summarise
from tersely.data.rows import Row
from tersely.data.runs import Run
from tersely.models.local import LocalModel
from tersely.progress import note
from tersely.records import Result, Sample, Summary
from tersely.strategies import Cap, Concise, Single, Strategy
from tersely.tasks import Split, Task
from tersely.training.problems import Splits
from tersely.training.recipe import BASE, Recipe
from tersely.training.selection import Check


class Examiner:
    """A model's `state` names its weights, so that the same ones are not validated twice."""

    def __init__(self, recipe: Recipe, task: Task, splits: Splits) -> None:
        self.recipe, self.task, self.splits = recipe, task, splits
        self._validated: dict[tuple[str, float], list[Sample]] = {}

    def _sample(
        self,
        model: LocalModel,
        split: Split,
        label: str,
        strategy: Strategy,
        temperature: float | None = None,
    ) -> list[Sample]:
        rows = [Row(self.task, problem) for problem in self.splits[split]]
        samples = strategy.run(model, rows, model.card.decoding(temperature), self.recipe.seed, label=label)
        return model.world.lead(lambda: samples)  # a grader's time limit could fall differently elsewhere

    def _validate(self, model: LocalModel, state: str, temperature: float) -> list[Sample]:
        if (key := (state, temperature)) not in self._validated:
            self._validated[key] = self._sample(
                model, "validation", f"{state} validation", Single(), temperature
            )
        return self._validated[key]

    def _length(self, result: Result) -> float:
        return getattr(result, f"mean_{self.task.unit}")

    def check(self, model: LocalModel, state: str, update: int) -> Check:
        samples = self._validate(model, state, model.card.temperature)
        correct = [float(sample.status == "correct") for sample in samples]
        return Check(update, correct, fmean(getattr(sample, self.task.unit) for sample in samples))

    def choose_temperature(self, model: LocalModel, name: str, state: str) -> None:
        """Each model gets the temperature at which it is most accurate, then shortest, on validation."""
        results = {t: summarise(name, self._validate(model, state, t)) for t in self.recipe.temperatures}
        best = max(results, key=lambda t: (results[t].accuracy, -self._length(results[t])))
        model.card = model.card.model_copy(update={"temperature": best})
        cost = f"{self._length(results[best]):.1f} {self.task.unit}"
        note(f"{name}: {results[best].accuracy:.1%} on validation in {cost}, at temperature {best:g}")

    def test(self, run: Run, names: Sequence[str], load: Callable[[str], LocalModel]) -> Summary:
        """The last name is the final model's. The baselines' rows come first."""
        rows: dict[str, tuple[list[Sample], Result]] = {}

        def measure(name: str, model: LocalModel, strategy: Strategy) -> None:
            samples = self._sample(model, "test", f"{name} test", strategy)
            model.world.lead(lambda: run.write_samples(name, samples))
            rows[name] = samples, summarise(name, samples, model.card.decoding())

        for name in names:
            measure(name, load(name), Single())
        final = names[-1]
        if self.recipe.baselines:
            # The cap's forced answer comes on top, so it has at least the final model's budget.
            cap = Cap(tokens=max(1, round(rows[final][1].mean_tokens or 1)))
            base, rivals = load(BASE), {BASE: Single(), "concise": Concise(), "cap": cap}
            for name in self.recipe.baselines:
                measure(name, base, rivals[name])
        order = [*self.recipe.baselines, *names]
        comparisons = [compare(final, rows[final][0], name, rows[name][0]) for name in order[:-1]]
        return Summary(
            task=self.task.spec,
            unit=self.task.unit,
            results=[rows[name][1] for name in order],
            comparisons=list(filter(None, comparisons)),
            final_model=final,
        )
