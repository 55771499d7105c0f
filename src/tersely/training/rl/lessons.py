"""Supervised lessons from a task's solver, which an RL stage may mix into its updates."""

import random
from collections.abc import Sequence
from functools import partial

from pydantic import Field

from tersely.core.config import Config
from tersely.core.trajectory import Tokens
from tersely.tasks.puzzles.styles import Style
from tersely.training.context import StageContext
from tersely.training.rl.rollouts import Group


class LessonConfig(Config):
    coached: int = Field(0, ge=0, description="responses a problem that the solver corrects and finishes")
    drills: int = Field(0, ge=0, le=2**16, description="drills mixed into each update")
    drill_tries: int = Field(4, ge=2, le=100, description="the tries after which such a drill gives up")
    prune: float = Field(0, ge=0, le=1, description="the chance that a lesson skips a move that must miss")

    def make(self, context: StageContext, groups: Sequence[Group], rng: random.Random) -> list[Tokens]:
        if not (self.coached or self.drills):
            return []
        form, episodes = context.model.metadata.form, [e for group in groups for e in group[: self.coached]]
        coach = partial(context.solver.coach, form=form, rng=rng, prune=self.prune)
        coached = [(context.chat(e.problem), coach(e.problem, e.verdict.trace)) for e in episodes]
        drill = Style(style="drill", tries=self.drill_tries, prune=self.prune)
        drills = context.demonstrate(drill, rng.choices(context.problems, k=self.drills), rng)
        rng.shuffle(lessons := [*filter(None, context.encode(coached)), *drills])
        return lessons
