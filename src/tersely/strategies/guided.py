"""Guided decoding: the rules mask illegal moves and write each next state, and the model only chooses."""

import random
from collections.abc import Collection
from typing import Any

from pydantic import Field

from tersely.core.errors import InputError
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.inference.sampler import Capability
from tersely.strategies.base import Strategy
from tersely.strategies.breadth_first import BreadthFirst
from tersely.tasks import Task


class RandomLegal(Strategy):
    """The control for guided decoding: the same walk, with no model."""

    name = "random-legal"

    steps: int = Field(30, ge=1, le=10_000)

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Capability]:
        for task in (task for task in tasks if not task.solver):
            raise InputError(f"{self.name} needs a puzzle's moves, and {task.name} has none; use single")
        return set()

    def guides(self, task: Task) -> bool:
        return task.solver is not None

    async def solve(self, context: SolverContext) -> Trajectory:
        """It never returns to a state on its path. From a dead end it starts again, and avoids that one."""
        solver, problem, form = context.task.solver, context.problem, context.sampler.metadata.form
        assert solver
        text, path, dead = "", [problem.start], set[Any]()
        while len(context.reasoning) < self.steps and problem.start not in dead:
            opening, steps = solver.next_steps(problem, path[-1], form)
            space = " " * opening.endswith(" ")
            options = {space + step: to for step, to in steps.items() if to not in dead and to not in path}
            if not options:
                dead.add(path[-1])
                text, path = "", [problem.start]
                continue
            prefill, chosen = text + opening.rstrip(" "), next(iter(options))
            if len(options) > 1:
                chosen = await self.choose(context, prefill, tuple(options), bool(dead))
            context.reasoning.append((text, text := prefill + chosen))
            path.append(options[chosen])
            context.best = Trajectory.of(text, "stop" if solver.solved(problem, path[-1]) else "length")
            if context.best.finished:
                break
        return context.best

    async def choose(
        self, context: SolverContext, prefill: str, options: tuple[str, ...], again: bool
    ) -> str:
        return random.Random(f"{context.seed} {context.problem} {len(context.reasoning)}").choice(options)


class Guided(RandomLegal, BreadthFirst):
    """Free text has no moves to mask. There a scorer picks one of several proposals at each step."""

    name = "guided"

    width: int = Field(1, ge=1, le=1)

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Capability]:
        prose = [task for task in tasks if not self.guides(task)]
        needs = BreadthFirst.prepare(self, prose, trust_remote_code) if prose else set()
        return needs | {"masking"} if len(prose) < len(tasks) else needs

    def control(self, tasks: Collection[Task]) -> str | None:
        return f"{RandomLegal.name}:steps={self.steps}" if all(map(self.guides, tasks)) else None

    async def solve(self, context: SolverContext) -> Trajectory:
        return await (RandomLegal if self.guides(context.task) else BreadthFirst).solve(self, context)

    async def choose(
        self, context: SolverContext, prefill: str, options: tuple[str, ...], again: bool
    ) -> str:
        temperature = self.varied(context) if again else context.decoding.temperature
        request = context.request(prefill=prefill, choices=options, temperature=temperature)
        return (await context.generate(request, aside=True)).response.removeprefix(prefill)
