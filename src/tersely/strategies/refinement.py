"""Try, find out what was wrong, and try again."""

from abc import abstractmethod

from pydantic import Field

from tersely.core.records import Reply
from tersely.core.thinking import final_text
from tersely.models.base import Request
from tersely.models.job import Job
from tersely.rewards.scorers.base import UNSURE, Assessment
from tersely.strategies.base import Scoring, Strategy
from tersely.tasks.attempts import correction

REFLECT = "In two sentences, say what went wrong and what to do differently. Do not solve it yet."


class Refining(Scoring):
    uses = ("language",)

    rounds: int = Field(3, ge=1, le=100, description="the most tries after the first")

    @abstractmethod
    async def revise(self, job: Job, request: Request, said: str, complaint: str) -> Request:
        """The request for the next try."""

    async def solve(self, job: Job) -> Reply:
        request, top = job.request(), 0.0
        for rounds_left in range(self.rounds, -1, -1):
            reply = await job.write(request)
            job.first = job.first or reply
            job.best = reply if reply.finished or not job.best.finished else job.best
            (view,) = await self.assess(job, [reply])
            if view.score >= top:  # of equals, the one that had the most advice
                best, top = job.best, view.score
            job.best = best
            if top > UNSURE or not rounds_left:
                break
            said = final_text(reply.text)
            request = (await self.revise(job, request, said, _complaint(view)))._replace(
                seed=job.request().seed
            )
        return job.best


def _complaint(view: Assessment) -> str:
    wrong = view.first_wrong()
    fault = view.advice or ("it is not convincing" if wrong is None else f"step {wrong + 1} looks wrong")
    return f"That attempt was not accepted: {fault.rstrip('.')}."


class SelfRefine(Refining):
    """The conversation goes on: the model sees its earlier tries, and the feedback on each."""

    name = "self-refine"

    async def revise(self, job: Job, request: Request, said: str, complaint: str) -> Request:
        return request.followed(said, f"{complaint} Write a corrected solution in full.")


class Reflexion(Refining):
    """Each try starts afresh, with only the lessons that the model drew from its failures."""

    name = "reflexion"

    async def revise(self, job: Job, request: Request, said: str, complaint: str) -> Request:
        asked = request.followed(said, f"{complaint} {REFLECT}")
        lesson = final_text((await job.write(asked, aside=True)).text)
        return request._replace(prompt=f"{request.prompt}A lesson from a failed attempt: {lesson.strip()}\n")


class SelfCorrect(Strategy):
    """The model checks its own attempt, with no feedback from outside."""

    name = "self-correct"
    uses = ("checking",)

    rounds: int = Field(1, ge=1, le=100, description="the most checks")

    async def solve(self, job: Job) -> Reply:
        job.first = job.best = await job.write(job.request())
        for _ in range(self.rounds):
            second = await job.write(job.backend.card.review(job.request(), job.best.text), aside=True)
            if not (text := correction(second.text)):
                break
            job.written.append(("", text))
            job.best = Reply(text, "stop", second.confidence) if second.finished else job.best
        return job.best
