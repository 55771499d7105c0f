"""Program of Thoughts: the model writes a program, and a sandbox does the computing."""

import asyncio
from dataclasses import dataclass, field

from pydantic import Field

from tersely.core.records import Reply
from tersely.core.thinking import text_after_thinking
from tersely.models.job import Job
from tersely.strategies.base import Strategy
from tersely.tasks import Puzzle
from tersely.tasks.programs import REQUEST, find_program, run_program


@dataclass
class _UntilProgram:
    """What a model says about its program is paid for, and changes nothing."""

    text: str = field(default="", repr=False)

    def __call__(self, piece: str) -> bool:
        self.text += piece
        block = find_program(text_after_thinking(self.text)) if "`" in piece else None
        return bool(block and block.closed)


class Program(Strategy):
    name = "program"
    uses = ("language",)

    repairs: int = Field(2, ge=0, le=100, description="the most tries after the first")

    async def solve(self, job: Job) -> Reply:
        task, request = job.task, job.request(drafter=None)
        if isinstance(task, Puzzle):  # its usual prompt asks for a trace
            request = request._replace(prompt=f"{task.instructions()}\n{task.write_problem(job.problem)}\n")
        if REQUEST not in request.prompt:
            request = request._replace(prompt=f"{request.prompt}{REQUEST}\n")
        for _ in range(1 + self.repairs):
            reply = await job.write(request._replace(watch=_UntilProgram()))
            said = text_after_thinking(reply.text)
            block = find_program(said)
            if reply.finished or (block and block.closed):
                answer, error = await asyncio.to_thread(run_program, said)
                closing = "\n```" * bool(block and not block.closed) + (error and f"\nIt failed: {error}")
                # Left blank, the label keeps a number in a failed program from being read as its answer.
                job.best = Reply(
                    f"{reply.text.rstrip()}{closing}\nAnswer: {answer}", "stop", reply.confidence
                )
            else:
                job.best, answer, error = reply, "", "it was too long, and was cut off"
            if answer:
                break
            request = request.followed(said, f"That failed: {error}. {REQUEST}")
            request = request._replace(seed=job.request().seed)
        return job.best
