"""Try, find out what was wrong, and try again."""

from abc import abstractmethod

from pydantic import Field

from tersely.core.thinking import final_text
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.inference.sampler import Request
from tersely.rewards.scorers.base import UNSURE, Score
from tersely.strategies.base import Scoring

REFLECT = "In two sentences, say what went wrong and what to do differently. Do not solve it yet."


class Refining(Scoring):
    uses = ("language",)

    rounds: int = Field(3, ge=1, le=100, description="the most tries after the first")

    @abstractmethod
    async def revise(
        self, context: SolverContext, request: Request, reply: Trajectory, complaint: str
    ) -> Request:
        """The request for the next try."""

    async def solve(self, context: SolverContext) -> Trajectory:
        request, top = context.request(), 0.0
        for rounds_left in range(self.rounds, -1, -1):
            reply = await context.generate(request)
            context.first = context.first or reply
            context.best = reply if reply.finished or not context.best.finished else context.best
            (view,) = await self.score(context, [reply])
            if view.value >= top:  # of equals, the one that had the most advice
                best, top = context.best, view.value
            context.best = best
            if top > UNSURE or not rounds_left:
                break
            revised = await self.revise(context, request, reply, _complaint(view))
            request = revised._replace(seed=context.request().seed)
        return context.best


def _complaint(view: Score) -> str:
    wrong = view.first_wrong()
    fault = view.advice or ("it is not convincing" if wrong is None else f"step {wrong + 1} looks wrong")
    return f"That attempt was not accepted: {fault.rstrip('.')}."


class SelfRefine(Refining):
    """The conversation goes on: the model sees its earlier tries, and the feedback on each."""

    name = "self-refine"

    async def revise(
        self, context: SolverContext, request: Request, reply: Trajectory, complaint: str
    ) -> Request:
        return request.followed(reply, f"{complaint} Write a corrected solution in full.")


class Reflexion(Refining):
    """Each try starts afresh, with only the lessons that the model drew from its failures."""

    name = "reflexion"

    async def revise(
        self, context: SolverContext, request: Request, reply: Trajectory, complaint: str
    ) -> Request:
        asked = request.followed(reply, f"{complaint} {REFLECT}")
        lesson = final_text((await context.generate(asked, aside=True)).response)
        return request.with_prompt(f"{request.prompt}A lesson from a failed attempt: {lesson.strip()}\n")
