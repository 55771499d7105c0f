"""Measure a run's models: on validation to make choices, and on the test split once at the end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from tersely.core.concurrency import wait_for
from tersely.core.progress import note
from tersely.core.results import Result, Sample, Summary
from tersely.data.rows import Row
from tersely.data.splits import Splits
from tersely.evaluation.metrics import compare, summarise
from tersely.evaluation.outcomes import BASE
from tersely.evaluation.runner import run_all
from tersely.inference.cache import CallCache
from tersely.inference.local import LocalSampler
from tersely.inference.sampler import Sampler
from tersely.models.local import LocalModel
from tersely.strategies import Cap, Concise, Strategy, load_strategy
from tersely.tasks import Split
from tersely.training.distributed import Distributed
from tersely.training.model_loader import ModelLoader
from tersely.training.selection import Check

NEARLY_GREEDY = 0.3  # the temperature of a greedy model's further rounds, which would repeat the first


@dataclass
class Evaluator:
    """A model's `state` names its weights, so that the same ones are not validated twice."""

    loader: ModelLoader
    splits: Splits
    distributed: Distributed
    validated: dict[tuple[str, float, int], list[Sample]] = field(default_factory=dict)

    def check(self, sampler: LocalSampler, state_at: Callable[[int], str], update: int, round: int) -> Check:
        temperature = sampler.metadata.temperature or (NEARLY_GREEDY if round else 0)
        samples = self._validate(sampler, state_at(update), temperature, round)
        correct = [float(sample.status == "correct") for sample in samples]
        return Check(update, correct, fmean(getattr(sample, self.loader.task.unit) for sample in samples))

    def choose_temperature(self, sampler: LocalSampler, name: str, state: str) -> None:
        """Each model gets the temperature at which it is most accurate, then shortest, on validation."""
        if (temperatures := self.loader.recipe.temperatures) == "model":
            return
        unit = self.loader.task.unit
        results = {t: summarise(name, self._validate(sampler, state, t)) for t in temperatures}
        best = max(results, key=lambda t: (results[t].accuracy, -getattr(results[t], f"mean_{unit}")))
        sampler.model.update_metadata(temperature=best)
        cost = f"{getattr(results[best], f'mean_{unit}'):.1f} {unit}"
        note(f"{name}: {results[best].accuracy:.1%} on validation in {cost}, at temperature {best:g}")

    def base_model(self) -> LocalModel:
        self.choose_temperature(self.loader.sampler(model := self.loader.load(BASE)), BASE, BASE)
        return model

    def test(self, names: Sequence[str]) -> Summary:
        """The last name is the final model's. The baselines' rows come first."""
        loader, baselines, final = self.loader, self.loader.recipe.baselines, names[-1]
        rows: dict[str, tuple[list[Sample], Result]] = {}

        def measure(model: LocalModel, strategies: Mapping[str, Strategy | None]) -> None:
            sampler = CallCache(loader.sampler(model))  # so that the strategies share their samples
            for name, strategy in strategies.items():
                samples = self._sample(sampler, "test", name, strategy)
                self.distributed.on_main(partial(loader.run.write_samples, name, samples))
                rows[name] = samples, summarise(name, samples, model.metadata.decoding())
                rows[name][1].dtype = model.placement.name

        pairs = []
        for name in names:
            model, strategies = loader.stages[name].tests(name, loader) or (loader.load(name), {name: None})
            measure(model, strategies)
            pairs += [(name, other) for other in strategies if other != name]
        if baselines:
            # The cap's forced answer comes on top, so it has at least the final model's budget.
            cap = Cap(tokens=max(1, round(rows[final][1].mean_tokens or 1)))
            rivals = {BASE: None, "concise": Concise(), "cap": cap}
            measure(self.base_model(), {name: rivals[name] for name in baselines})
        order = list(dict.fromkeys([*baselines, *rows]))
        pairs = list(dict.fromkeys(pairs + [(final, name) for name in order[:-1]]))
        comparisons = [compare(name, rows[name][0], other, rows[other][0]) for name, other in pairs]
        summary = Summary(task=loader.task.spec, unit=loader.task.unit, results=[rows[n][1] for n in order])
        summary.comparisons, summary.final_model = list(filter(None, comparisons)), final
        return summary

    def _validate(
        self, sampler: LocalSampler, state: str, temperature: float, round: int = 0
    ) -> list[Sample]:
        if (key := (state, temperature, round)) not in self.validated:
            sampler.sync_weights()
            self.validated[key] = self._sample(sampler, "validation", state, None, temperature, round)
        return self.validated[key]

    def _sample(
        self,
        sampler: Sampler,
        split: Split,
        name: str,
        strategy: Strategy | None,
        temperature: float | None = None,
        round: int = 0,
    ) -> list[Sample]:
        """By default with the model's own strategy. Each process answers a share of the problems."""
        loader, label, decoding = self.loader, f"{name} {split}", sampler.metadata.decoding(temperature)
        strategy = strategy or load_strategy(sampler.metadata.strategy)
        strategy.prepare([loader.task], loader.trust_remote_code)

        def answer(rows: Sequence[Row]) -> list[Sample]:
            seed = loader.recipe.seed + round
            return wait_for(run_all({label: strategy}, {}, sampler, rows, decoding, seed))[label].samples

        return self.distributed.map(answer, [Row(loader.task, problem) for problem in self.splits[split]])
