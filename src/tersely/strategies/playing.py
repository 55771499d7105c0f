"""Strategies that play an environment of several turns."""

from functools import partial
from typing import ClassVar

from pydantic import Field

from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.inference.episodes import play
from tersely.strategies.base import Strategy
from tersely.tasks.envs import ENVS


class Playing(Strategy):
    """It plays the environment of its own name."""

    revises: ClassVar[bool] = False  # whether results say what revising did to its first attempts

    async def play(self, context: SolverContext, turns: int) -> Trajectory:
        """Returns the attempt that stands. Every attempt counts as reasoning."""
        request, scratch = context.request(), context.sampler.metadata.scratch
        env = ENVS[self.name](context.task, context.problem, request.chat, turns, not scratch)
        try:
            await play([env], [request], partial(context.generate_all, aside=True))
        finally:  # the budget may run out between turns
            context.best, context.reasoning = env.answer, [("", each.response) for each in env.attempts]
            context.first = env.attempts[0] if env.attempts and self.revises else None
        return context.best


class SelfCorrect(Playing):
    name, uses, revises = "self-correct", ("checking",), True

    rounds: int = Field(1, ge=1, le=100, description="the most checks")

    async def solve(self, context: SolverContext) -> Trajectory:
        return await self.play(context, 1 + self.rounds)


class Program(Playing):
    name, uses = "program", ("language",)

    repairs: int = Field(2, ge=0, le=100, description="the most tries after the first")

    async def solve(self, context: SolverContext) -> Trajectory:
        return await self.play(context, 1 + self.repairs)
