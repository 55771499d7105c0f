"""Run a recipe's stages in a run folder, skipping whatever an earlier attempt finished."""

import random
import time

from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.core.results import Preflight, StageCost, Summary
from tersely.data.atomic import atomic
from tersely.data.rows import Row
from tersely.data.runs import Run
from tersely.evaluation.outcomes import BASE, judge_training
from tersely.evaluation.runner import show_example
from tersely.models.adapters import add_adapters
from tersely.models.engine import Engine
from tersely.models.local import LocalModel
from tersely.models.sources import SEEN_FILE
from tersely.models.vllm import VllmSampler, vllm_python
from tersely.models.world import World
from tersely.rewards.scorers import load_feedback
from tersely.tasks import Task
from tersely.training.course import Course, require_enough
from tersely.training.dpo import DpoLearner
from tersely.training.evaluation import Examiner
from tersely.training.heap import recycling
from tersely.training.latent import LatentLearner
from tersely.training.lineage import Lineage
from tersely.training.loop import TOTALS, Fit, Learner, remove_checkpoints
from tersely.training.preflight import announce, preflight
from tersely.training.problems import Material
from tersely.training.recipe import (
    CorrectionStage,
    DpoStage,
    LatentStage,
    Recipe,
    RlStage,
    SamplingStage,
    ScorerStage,
    SftStage,
    Stage,
    StarStage,
    TwoAttemptStage,
)
from tersely.training.revising import CorrectionLearner, TwoAttemptLearner
from tersely.training.rl import RlLearner
from tersely.training.scorer import ScorerLearner
from tersely.training.sft import SftLearner
from tersely.training.sharding import shard
from tersely.training.star import StarLearner
from tersely.training.trackers import Log, tracking

PREFLIGHT_TRACES = 50
TURN_TOKENS = 64  # that a chat template and a request may add


class Pipeline:
    def __init__(
        self, recipe: Recipe, task: Task, material: Material, run: Run, world: World, trust_remote_code: bool
    ) -> None:
        """Everything that can refuse the recipe happens here, before the run's folder is made."""
        self.recipe, self.task, self.material, self.folder, self.world = recipe, task, material, run, world
        self.models = Lineage(recipe, task, run, world, trust_remote_code, material.named_splits)
        self.stages, self.examiner = (
            self.models.stages,
            Examiner(recipe, task, material.splits, trust_remote_code),
        )
        self.states: dict[str | None, str] = {}  # for a stage trained just now, the state that it handed back
        self.plan: Preflight | None = run.preflight()
        self.seen = "\n".join(sorted(material.seen(task)))
        if recipe.sampler == "vllm":
            vllm_python()
        model = self.models.load(None)
        self.prompt_tokens = max(
            len(ids)
            for problems in material.splits.values()
            for ids in model.encode_prompts([model.card.chat(task, p) for p in problems])
        )
        self._check_stages(model)
        show_example(Engine(model), Row(task, material.splits["train"][0]))
        if recipe.preflight:
            self.plan = self.plan or preflight(model, recipe, task, material.splits)
            self._check_stages(model)  # against the limit that it chose
            announce(self.plan)

    def _check_stages(self, model: LocalModel) -> None:
        problems = self.material.splits["train"][:PREFLIGHT_TRACES]
        for name, stage in self.stages.items():
            self._require_start(name, stage, model)
            if isinstance(stage, SftStage) and not stage.file:
                made = self._course(name, model).demonstrate(stage, problems, random.Random(0))
                require_enough(name, len(made), len(problems), quietly=True)

    def _require_start(self, name: str, stage: Stage, model: LocalModel) -> None:
        start = self.models.start(stage)
        if self.stages[start].card.get("thoughts") if start else model.card.thoughts:
            raise InputError(
                f"stage {name} starts from a model with continuous thoughts; start from one without"
            )
        limit = self._course(name, model).limit
        if stage.attempts > 1 and limit and self._longest(limit, stage) - limit >= model.context:
            raise InputError(f"stage {name}'s second attempts overflow the model's context; lower max_tokens")

    def _longest(self, limit: int, stage: Stage) -> int:
        """The most tokens that a conversation can have."""
        response = max(limit, getattr(stage, "max_tokens", None) or 0)
        return stage.attempts * (self.prompt_tokens + response + TURN_TOKENS)

    def run(self) -> Summary:
        run, world = self.folder, self.world
        if self.plan and world.leads:
            run.write_preflight(self.plan)
        with tracking(self.recipe.log if world.leads else [], run) as log:
            for number, name in enumerate(self.stages, 1):
                if not world.lead(run.model_path(name).exists):
                    note(f"stage {number} of {len(self.stages)}: {name}")
                    with recycling():
                        self._train(name, log)
                if world.leads:
                    remove_checkpoints(run, name)
        tested = sorted(
            (n for n, s in self.stages.items() if s.evaluate), key=lambda n: self.stages[n].standing
        )
        summary = self.examiner.test(run, tested, self._for_testing)
        summary.stages, ancestors = list(map(self._cost, self.stages)), [tested[-1]]
        while start := self.models.start(self.stages[ancestors[-1]]):
            ancestors.append(start)
        discarded = {row["stage"] for row in run.metrics() if row.get("kept") == 0}
        before = next((name for name in ancestors[1:] if name in tested), None)
        summary.verdict = judge_training(summary, before, changed=not discarded >= set(ancestors))
        return summary

    def _for_testing(self, name: str) -> LocalModel:
        if isinstance(stage := self.stages.get(name), ScorerStage):
            return self.models.writer(stage)
        model = self.models.load(name if name in self.stages else None)
        if name not in self.stages:
            self.examiner.choose_temperature(model, BASE, BASE)
        return model

    def _train(self, name: str, log: Log) -> None:
        stage, began, examiner = self.stages[name], time.monotonic(), self.examiner
        start = self.models.start(stage)
        model, first = self._prepare(start, stage), self.states.get(start, start or BASE)
        first = f"{name} at 0" if stage.card else first

        def state(update: int) -> str:
            return f"{name} at {update}" if update else first

        learner = self._learner(name, stage, self._course(name, model))
        fit = Fit(
            self.folder,
            name,
            stage,
            model,
            learner,
            lambda n, round: examiner.check(model, state(n), n, round),
            log,
        )
        self.states[name] = state(fit(time.monotonic() - began))
        signal = [row["signal"] for row in self.folder.metrics() if row["stage"] == name and "signal" in row]
        if signal and not any(signal):
            note(f"{name}: there was no signal, as each problem's responses scored alike; try other problems")
        if stage.evaluate and not isinstance(stage, ScorerStage):
            examiner.choose_temperature(model, name, self.states[name])
        self.world.lead(lambda: self._save(model, learner, name))

    def _prepare(self, start: str | None, stage: Stage) -> LocalModel:
        recipe, rank = self.recipe, (self.plan or self.recipe).lora
        assert isinstance(rank, int)
        temperature = self._for_testing(BASE).card.temperature if stage.checks and start is None else None
        model = self.models.load(start, trainable=not rank)
        changes = stage.card | ({} if temperature is None else {"temperature": temperature})
        model.card = model.card.model_copy(update=changes)
        model.add_words(stage.words if model.card.scratch else ())
        model.think(model.card.thoughts)
        if rank:
            add_adapters(model.network, rank, recipe.seed)
        if recipe.parallel == "fsdp" and self.world.size > 1:
            shard(model)
        if recipe.sampler == "vllm" and isinstance(stage, SamplingStage):
            limit = self._course("", model).limit or model.context
            model.server = VllmSampler(model.network, min(model.context, self._longest(limit, stage)))
        return model

    def _course(self, name: str, model: LocalModel) -> Course:
        problems, imported = self.material.splits["train"], self.material.imported.get(name, [])
        return Course(
            model,
            self.task,
            problems,
            f"{self.recipe.seed} {name}",
            imported,
            self.plan.max_tokens if self.plan else None,
        )

    def _learner(self, name: str, stage: Stage, course: Course) -> Learner:
        match stage:
            case SftStage():
                return SftLearner(
                    name, stage, course, sum(self._cost(n).supervised_tokens for n in stage.match)
                )
            case StarStage():
                return StarLearner(stage, course, self.models.open(stage.teacher) if stage.teacher else None)
            case ScorerStage():
                return ScorerLearner(stage, course, self.models.writer(stage))
            case DpoStage():
                return DpoLearner(name, stage, course)
            case LatentStage():
                return LatentLearner(name, stage, course)
            case CorrectionStage():
                return CorrectionLearner(stage, course)
            case TwoAttemptStage():
                return TwoAttemptLearner(stage, course)
        assert isinstance(stage, RlStage)
        feedback = load_feedback(stage.feedback, self.models.trust_remote_code) if stage.feedback else None
        return RlLearner(stage, course, feedback)

    def _save(self, model: LocalModel, learner: Learner, name: str) -> None:
        with atomic(self.folder.model_path(name)) as partial:
            model.save(partial)
            learner.save(partial)
            (partial / SEEN_FILE).write_text(self.seen, encoding="ascii")

    def _cost(self, name: str) -> StageCost:
        rows = [row for row in self.folder.metrics() if row["stage"] == name]
        return StageCost(name=name, **{key: sum(row.get(key, 0) for row in rows) for key in TOTALS})
