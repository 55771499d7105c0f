"""Run a recipe's stages in a run folder, skipping whatever an earlier attempt finished."""

import time
from functools import partial

from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.core.results import Preflight, Summary
from tersely.data.atomic import atomic
from tersely.data.rows import Row
from tersely.evaluation.outcomes import BASE, judge_training
from tersely.evaluation.runner import show_example
from tersely.inference.local import LocalSampler
from tersely.models.sources import SEEN_FILE
from tersely.training.allocator import allocator_settings
from tersely.training.checkpoints import remove_checkpoints
from tersely.training.context import StageContext
from tersely.training.datasets import Datasets
from tersely.training.distributed import Distributed
from tersely.training.evaluator import Evaluator
from tersely.training.loop import TrainLoop
from tersely.training.model_loader import ModelLoader
from tersely.training.preflight import announce, preflight
from tersely.training.stage import Trainer
from tersely.training.trackers import Track, tracking


class Pipeline:
    def __init__(self, loader: ModelLoader, data: Datasets, distributed: Distributed) -> None:
        """Everything that can refuse the recipe happens here, before the run's folder is made."""
        self.loader, self.data, self.distributed = loader, data, distributed
        self.recipe, self.task, self.run = recipe, task, run = loader.recipe, loader.task, loader.run
        self.stages, self.evaluator = loader.stages, Evaluator(loader, data.splits, distributed)
        self.sharded = recipe.parallel == "fsdp" and distributed.size > 1
        self.states = {BASE: BASE}  # for a stage trained just now, the state that it handed back
        self.plan: Preflight | None = run.preflight()
        self.seen = "\n".join(sorted(data.seen(task)))
        sampler = self.loader.sampler(model := self.loader.load(BASE))
        problems = (problem for split in data.splits.values() for problem in split)
        self.prompt_tokens = max(len(model.encode_prompt(model.metadata.chat(task, p))) for p in problems)
        self._check_stages(sampler)
        show_example(sampler, Row(task, data.splits["train"][0]))
        if recipe.preflight:
            self.plan = self.plan or preflight(self._context(BASE, sampler), recipe, data.splits)
            self._check_stages(sampler)  # against the limit that it chose
            announce(self.plan)

    def train(self) -> Summary:
        run, distributed = self.run, self.distributed
        if self.plan and distributed.is_main:
            run.write_preflight(self.plan)
        with tracking(self.recipe.log if distributed.is_main else [], run) as track:
            for number, name in enumerate(self.stages, 1):
                if not distributed.on_main(run.model_path(name).exists):
                    note(f"stage {number} of {len(self.stages)}: {name}")
                    with allocator_settings():
                        self._train_stage(name, track)
                if distributed.is_main:
                    remove_checkpoints(run, name)
        return self._test()

    def _check_stages(self, sampler: LocalSampler) -> None:
        for name, stage in self.stages.items():
            start = self.loader.start(stage)
            if sampler.metadata.thoughts if start == BASE else self.stages[start].metadata.get("thoughts"):
                raise InputError(f"stage {name}'s model has continuous thoughts; start from one without")
            stage.check(self._context(name, sampler), self.prompt_tokens)

    def _context(self, name: str, sampler: LocalSampler) -> StageContext:
        problems, imported = self.data.splits["train"], self.data.imported.get(name, [])
        seed, limit = f"{self.recipe.seed} {name}", self.plan.max_tokens if self.plan else None
        shared = self.distributed, self.loader
        return StageContext(name, sampler, self.task, problems, seed, imported, limit, *shared)

    @property
    def _lora(self) -> int:
        return int((self.plan or self.recipe).lora)

    def _train_stage(self, name: str, track: Track) -> None:
        stage, began, evaluator = self.stages[name], time.monotonic(), self.evaluator
        start = self.loader.start(stage)
        temperature = evaluator.base_model().metadata.temperature if stage.checks and start == BASE else None
        model = self.loader.trainable(stage, self._lora)
        model.metadata = model.metadata.changed(temperature=temperature)
        sampler = self.loader.sampler(model, apart=self.sharded)
        self.distributed.shard(model) if self.sharded else model.network.to(model.placement.device)
        first = f"{name} at 0" if stage.metadata else self.states.get(start, start)

        def state(update: int) -> str:
            return f"{name} at {update}" if update else first

        trainer = stage.trainer(self._context(name, sampler))
        loop = TrainLoop(self.run, trainer, partial(evaluator.check, sampler, state), track)
        self.states[name] = state(loop.train(began))
        if (signal := [row["signal"] for row in loop.history.rows if "signal" in row]) and not any(signal):
            note(f"{name}: there was no signal, as each problem's responses scored alike; try other problems")
        del loop  # and its optimizer's memory
        if stage.evaluate and stage.trains_policy:
            evaluator.choose_temperature(sampler, name, self.states[name])
        self._save(name, trainer)

    def _save(self, name: str, trainer: Trainer) -> None:
        model, whole = trainer.context.model, StateDictOptions(full_state_dict=True, cpu_offload=True)
        weights = get_model_state_dict(model.network, options=whole) if self.sharded else None

        def save() -> None:
            saved = self.loader.trainable(trainer.stage, self._lora) if weights else model
            if weights:
                saved.network.load_state_dict(weights)
                saved.metadata = model.metadata
            with atomic(self.run.model_path(name)) as folder:
                saved.save(folder)
                trainer.save(folder)
                (folder / SEEN_FILE).write_text(self.seen, encoding="ascii")

        self.distributed.on_main(save)

    def _test(self) -> Summary:
        """The final model is the last that is neither a baseline nor a scorer, if there is one."""
        tested = [name for name, stage in self.stages.items() if stage.evaluate]
        tested.sort(key=lambda name: (self.stages[name].trains_policy, not self.stages[name].matched))
        summary, ancestors = self.evaluator.test(tested), [tested[-1]]
        while (start := self.loader.start(self.stages[ancestors[-1]])) != BASE:
            ancestors.append(start)
        discarded = {row["stage"] for row in self.run.metrics() if row.get("kept") == 0}
        before = next((name for name in ancestors[1:] if name in tested), None)
        summary.stages = list(map(self.run.cost, self.stages))
        summary.verdict = judge_training(summary, before, changed=not discarded >= set(ancestors))
        return summary
