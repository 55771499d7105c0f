"""Where each of a run's models comes from: the recipe, or the stage before."""

import gc
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tersely.core.results import RUN_FORMAT
from tersely.data.runs import Run
from tersely.evaluation.outcomes import BASE
from tersely.inference.local import LocalSampler
from tersely.models.loading import Placement
from tersely.models.local import LocalModel
from tersely.models.lora import add_adapter, cast_base
from tersely.models.metadata import ModelMetadata
from tersely.models.scratch import scratch_network, scratch_tokenizer
from tersely.tasks import Task
from tersely.training.recipe import Recipe
from tersely.training.stage import Stage

SCRATCH_TOKENS = 1024  # a scratch model may never learn to stop


@dataclass
class ModelLoader:
    recipe: Recipe
    task: Task
    run: Run
    trust_remote_code: bool
    named_splits: bool

    @cached_property
    def placement(self) -> Placement:
        """That of the recipe's own models. A run from before 8 bits goes on as it began."""
        recipe = self.recipe
        thinks = any(stage.metadata.get("thoughts") for stage in recipe.stages.values())
        plain = (
            thinks or recipe.parallel == "fsdp" or recipe.sampler != "local" or self.run.format < RUN_FORMAT
        )
        return Placement.choose(recipe.device, recipe.dtype, None if plain else recipe.model)

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """Those that apply to the recipe's model."""
        scratch = self.recipe.model is None or ModelMetadata.stored(self.recipe.model).scratch
        return {name: each for name, each in self.recipe.stages.items() if scratch or not each.scratch_only}

    def start(self, stage: Stage) -> str:
        """The stage that it goes on from, past any that are skipped."""
        start = stage.start
        while start != BASE and start not in self.stages:
            start = self.recipe.stages[start].start
        return start

    def sampler(self, model: LocalModel, apart: bool = False) -> LocalSampler:
        return LocalSampler(model, self.recipe.sampler, training=True, apart=apart)

    def open(self, source: str | Path, placement: Placement | None = None, **settings: Any) -> LocalModel:
        if self.placement.device.type != "cpu" or self.placement.int8:
            gc.collect()  # an earlier model may still hold much memory
        return LocalModel.load(
            source, placement or self.placement, trust_remote_code=self.trust_remote_code, **settings
        )

    def load(self, name: str, lora: int | None = None) -> LocalModel:
        """The model that a stage made, or the one that the recipe starts from."""
        recipe = self.recipe
        if name != BASE:
            return self.open(self.run.model_path(name), lora=lora)
        model = self.open(recipe.model, lora=lora, **recipe.prompting) if recipe.model else self._scratch()
        usual = model.metadata.strategy.replace("program", "single")
        model.update_metadata(
            task=self.task.spec,
            form=recipe.form,
            max_tokens=recipe.max_tokens if isinstance(recipe.max_tokens, int) else model.metadata.max_tokens,
            named_splits=self.named_splits,
            strategy="program" if getattr(self.task, "program", False) else usual,
        )
        return model

    def trainable(self, stage: Stage, lora: int) -> LocalModel:
        """The model that the stage starts from, made ready for it."""
        model = self.load(self.start(stage), lora)
        model.update_metadata(**stage.metadata)
        model.add_words(stage.words if model.metadata.scratch else ())
        model.think(model.metadata.thoughts)
        if lora:
            add_adapter(model.network, lora, self.recipe.seed)
            if not self.placement.int8:
                cast_base(model.network, self.placement.dtype)
        return model

    def teacher(self, source: str) -> LocalModel:
        recipe = self.recipe
        own = Placement.choose(recipe.device, recipe.dtype, source if recipe.sampler == "local" else None)
        return self.open(source, own)

    def writer(self, stage: Stage, teacher: str | None) -> LocalModel:
        """The model whose responses a scorer learns to judge. It keeps its own way of being prompted."""
        if teacher:
            return self.teacher(teacher)
        if self.start(stage) != BASE or not self.recipe.model:
            return self.load(self.start(stage))
        return self.open(self.recipe.model, **self.recipe.prompting)

    def _scratch(self) -> LocalModel:
        assert self.task.solver
        tokenizer = scratch_tokenizer(self.task.solver.vocabulary())
        spelt = self.task.solver.spelt_words()
        network = scratch_network(self.recipe.scratch, tokenizer, self.recipe.seed, spelt)
        metadata = ModelMetadata(scratch=True, prompt="bare", temperature=0, max_tokens=SCRATCH_TOKENS)
        return LocalModel(network, tokenizer, metadata.changed(**self.recipe.prompting), self.placement)
