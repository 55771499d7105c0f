"""Where each of a run's models comes from: the recipe, or the stage before."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tersely.data.runs import Run
from tersely.evaluation.outcomes import BASE
from tersely.models.base import Card
from tersely.models.local import LocalModel
from tersely.models.scratch import scratch_network, scratch_tokenizer
from tersely.models.world import World
from tersely.tasks import Puzzle, Question, Task
from tersely.training.recipe import Recipe, ScorerStage, Stage

SCRATCH_TOKENS = 1024  # a scratch model may never learn to stop


@dataclass
class Lineage:
    recipe: Recipe
    task: Task
    run: Run
    world: World
    trust_remote_code: bool
    named_splits: bool

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """Those that apply to the recipe's model."""
        scratch = self.recipe.model is None or Card.stored(self.recipe.model).scratch
        return {
            name: stage for name, stage in self.recipe.stages.items() if scratch or not stage.scratch_only
        }

    def start(self, stage: Stage) -> str | None:
        """The stage that it goes on from, past any that are skipped."""
        start = stage.start
        while start != BASE and start not in self.stages:
            start = self.recipe.stages[start].start
        return None if start == BASE else start

    def open(self, source: str | Path, trainable: bool = False, **settings: Any) -> LocalModel:
        model = LocalModel.load(
            source, trainable=trainable, trust_remote_code=self.trust_remote_code, **settings
        )
        model.world = self.world
        return model

    def load(self, stage: str | None, trainable: bool = False) -> LocalModel:
        """The model that a stage made, or with None the one that the recipe starts from."""
        if stage:
            return self.open(self.run.model_path(stage), trainable)
        recipe, task = self.recipe, self.task
        model = self.open(recipe.model, trainable, **recipe.prompting) if recipe.model else self._scratch()
        usual = model.card.strategy.replace("program", "single")
        trained = {
            "task": task.spec,
            "form": recipe.form,
            "max_tokens": recipe.max_tokens if isinstance(recipe.max_tokens, int) else model.card.max_tokens,
            "named_splits": self.named_splits,
            "strategy": "program" if isinstance(task, Question) and task.program else usual,
        }
        model.card = model.card.model_copy(update=trained)
        return model

    def writer(self, stage: ScorerStage) -> LocalModel:
        """The model whose responses a scorer learns to judge. It keeps its own way of being prompted."""
        start = self.start(stage)
        source = stage.teacher or (self.run.model_path(start) if start else self.recipe.model)
        return (
            self.open(source, **({} if stage.teacher else self.recipe.prompting))
            if source
            else self.load(None)
        )

    def _scratch(self) -> LocalModel:
        assert isinstance(self.task, Puzzle)
        tokenizer = scratch_tokenizer(self.task)
        network = scratch_network(self.recipe.scratch, tokenizer, self.recipe.seed, self.task.spelt_words())
        card = Card(scratch=True, prompt="bare", temperature=0, max_tokens=SCRATCH_TOKENS).changed(
            **self.recipe.prompting
        )
        model = LocalModel(network, tokenizer, card)
        model.world = self.world
        return model
