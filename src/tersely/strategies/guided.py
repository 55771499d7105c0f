"""Guided decoding: the rules mask illegal moves and write each next state, and the model only chooses."""

import random
from collections.abc import Collection
from typing import Any

from pydantic import Field

from tersely.core.errors import InputError
from tersely.core.records import Reply
from tersely.models.base import Need
from tersely.models.job import Job
from tersely.strategies.base import Strategy
from tersely.strategies.breadth_first import BreadthFirst
from tersely.tasks import Puzzle, Task
from tersely.tasks.puzzles.forms import closing, opening


class RandomLegal(Strategy):
    """The control for guided decoding: the same walk, with no model."""

    name = "random-legal"

    steps: int = Field(30, ge=1, le=10_000)

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Need]:
        for task in (task for task in tasks if not isinstance(task, Puzzle)):
            raise InputError(f"{self.name} needs a puzzle's moves, and {task.name} has none; use single")
        return set()

    def guides(self, task: Task) -> bool:
        return isinstance(task, Puzzle)

    async def solve(self, job: Job) -> Reply:
        """It never returns to a state on its path. From a dead end it starts again, and avoids that one."""
        task, problem, form = job.task, job.problem, job.backend.card.form
        assert isinstance(task, Puzzle)
        text, path, dead = "", [problem.start], set[Any]()
        while len(job.written) < self.steps and problem.start not in dead:
            moves = [m for m in task.moves(path[-1]) if m.next_state not in dead and m.next_state not in path]
            if not moves:
                dead.add(path[-1])
                text, path = "", [problem.start]
                continue
            start = opening(task, problem, path[-1], path[-1], form)
            lead = text + start.rstrip(" ")
            options = {" " * start.endswith(" ") + m.text + closing(task, m, form): m for m in moves}
            chosen = (
                await self.choose(job, lead, tuple(options), bool(dead))
                if len(moves) > 1
                else next(iter(options))
            )
            job.written.append((text, (after := lead + chosen)[len(text) :]))
            text, job.best = after, Reply(after, "length")
            path.append(options[chosen].next_state)
            if task.solved(path[-1], problem.goal):
                return Reply(text, "stop")
        return job.best

    async def choose(self, job: Job, lead: str, options: tuple[str, ...], again: bool) -> str:
        return random.Random(f"{job.seed} {job.problem} {len(job.written)}").choice(options)


class Guided(RandomLegal, BreadthFirst):
    """Free text has no moves to mask. There a scorer picks one of several proposals at each step."""

    name = "guided"

    width: int = Field(1, ge=1, le=1)

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Need]:
        prose = [task for task in tasks if not self.guides(task)]
        needs = BreadthFirst.prepare(self, prose, trust_remote_code) if prose else set()
        return needs | {"masking"} if len(prose) < len(tasks) else needs

    def control(self, tasks: Collection[Task]) -> str | None:
        return f"{RandomLegal.name}:steps={self.steps}" if all(map(self.guides, tasks)) else None

    async def solve(self, job: Job) -> Reply:
        return await (RandomLegal if self.guides(job.task) else BreadthFirst).solve(self, job)

    async def choose(self, job: Job, lead: str, options: tuple[str, ...], again: bool) -> str:
        request = job.request(
            lead=lead,
            options=options,
            temperature=self.varied(job) if again else job.decoding.temperature,
        )
        return (await job.write(request, aside=True)).text
