"""Measure a run's models: on validation to make choices, and on the test split once at the end."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean

from tersely.core.concurrency import wait_for
from tersely.core.decoding import Decoding
from tersely.core.progress import note
from tersely.core.results import Result, Sample, Summary
from tersely.data.rows import Row
from tersely.data.runs import Run
from tersely.evaluation import runner as running
from tersely.evaluation.metrics import compare, summarise
from tersely.evaluation.outcomes import BASE
from tersely.models.base import Backend, Card
from tersely.models.engine import Engine
from tersely.models.ledger import Ledger
from tersely.models.local import LocalModel
from tersely.strategies import BestOfN, Cap, Concise, SelfConsistency, Strategy, load_strategy
from tersely.tasks import Split, Task
from tersely.training.problems import Splits
from tersely.training.recipe import Recipe, ScorerStage
from tersely.training.selection import Check

NEARLY_GREEDY = (
    0.3  # the temperature of a greedy model's further rounds, which would otherwise repeat the first
)


class Examiner:
    """A model's `state` names its weights, so that the same ones are not validated twice."""

    def __init__(self, recipe: Recipe, task: Task, splits: Splits, trust_remote_code: bool) -> None:
        self.trust_remote_code = trust_remote_code
        self.recipe, self.task, self.splits = recipe, task, splits
        self._validated: dict[tuple[str, float, int], list[Sample]] = {}

    def _sample(
        self,
        model: LocalModel,
        split: Split,
        label: str,
        strategy: Strategy,
        decoding: Decoding,
        backend: Backend | None = None,
        round: int = 0,
    ) -> list[Sample]:
        """Each process answers and grades a share of the problems."""
        strategy.prepare([self.task], self.trust_remote_code)

        def answer(rows: Sequence[Row]) -> list[Sample]:
            work = running.run(
                strategy, backend or Engine(model), rows, decoding, self.recipe.seed + round, label=label
            )
            return wait_for(work).samples

        return model.world.map(answer, [Row(self.task, problem) for problem in self.splits[split]])

    def _validate(self, model: LocalModel, state: str, temperature: float, round: int = 0) -> list[Sample]:
        if (key := (state, temperature, round)) not in self._validated:
            decoding = model.card.decoding(temperature)
            self._validated[key] = self._sample(
                model,
                "validation",
                f"{state} validation",
                load_strategy(model.card.strategy),
                decoding,
                round=round,
            )
        return self._validated[key]

    def _length(self, result: Result) -> float:
        return getattr(result, f"mean_{self.task.unit}")

    def check(self, model: LocalModel, state: str, update: int, round: int) -> Check:
        temperature = model.card.temperature or (NEARLY_GREEDY if round else 0)
        samples = self._validate(model, state, temperature, round)
        correct = [float(sample.status == "correct") for sample in samples]
        return Check(update, correct, fmean(getattr(sample, self.task.unit) for sample in samples))

    def choose_temperature(self, model: LocalModel, name: str, state: str) -> None:
        """Each model gets the temperature at which it is most accurate, then shortest, on validation."""
        if self.recipe.temperatures == "model":
            return
        results = {t: summarise(name, self._validate(model, state, t)) for t in self.recipe.temperatures}
        best = max(results, key=lambda t: (results[t].accuracy, -self._length(results[t])))
        model.card = model.card.model_copy(update={"temperature": best})
        cost = f"{self._length(results[best]):.1f} {self.task.unit}"
        note(f"{name}: {results[best].accuracy:.1%} on validation in {cost}, at temperature {best:g}")

    def test(self, run: Run, names: Sequence[str], load: Callable[[str], LocalModel]) -> Summary:
        """The last name is the final model's. The baselines' rows come first."""
        rows: dict[str, tuple[list[Sample], Result]] = {}

        def measure(model: LocalModel, strategies: Mapping[str, Strategy], decoding: Decoding) -> None:
            backend = Ledger(Engine(model))  # the strategies share their samples
            for name, strategy in strategies.items():
                samples = self._sample(model, "test", f"{name} test", strategy, decoding, backend)
                model.world.lead(partial(run.write_samples, name, samples))
                rows[name] = samples, summarise(name, samples, decoding)

        final, pairs = names[-1], []
        for name in names:
            model, folder = load(name), str(run.model_path(name))
            if isinstance(stage := self.recipe.stages[name], ScorerStage):
                vote, count = f"{name}.majority", stage.best_of
                both = {vote: SelfConsistency(samples=count), name: BestOfN(samples=count, scorer=folder)}
                measure(model, both, Card.of(folder).decoding(stage.temperature, stage.max_tokens))
                pairs.append((name, vote))
            else:
                measure(model, {name: load_strategy(model.card.strategy)}, model.card.decoding())
        if self.recipe.baselines:
            # The cap's forced answer comes on top, so it has at least the final model's budget.
            cap = Cap(tokens=max(1, round(rows[final][1].mean_tokens or 1)))
            base = load(BASE)
            rivals = {BASE: load_strategy(base.card.strategy), "concise": Concise(), "cap": cap}
            measure(base, {name: rivals[name] for name in self.recipe.baselines}, base.card.decoding())
        order = list(dict.fromkeys([*self.recipe.baselines, *rows]))
        pairs = list(dict.fromkeys(pairs + [(final, name) for name in order[:-1]]))
        comparisons = [compare(name, rows[name][0], other, rows[other][0]) for name, other in pairs]
        return Summary(
            task=self.task.spec,
            unit=self.task.unit,
            results=[rows[name][1] for name in order],
            comparisons=list(filter(None, comparisons)),
            final_model=final,
        )
