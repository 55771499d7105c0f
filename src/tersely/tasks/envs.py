"""How a task is played. The model replies to what `reset` gives, and then to what each `step` observes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from tersely.core.records import Problem
from tersely.core.thinking import final_text, text_after_thinking
from tersely.core.trajectory import Chat, Trajectory, Turn
from tersely.tasks.base import Task
from tersely.tasks.programs import REQUEST, find_program, run_program

PASSED, FAILED = "Check: passed", "Check: failed"
CHECK = (
    f"Check that solution. If it is right, reply only '{PASSED}'. "
    f"If not, reply '{FAILED}', and on the next line begin a corrected solution in full."
)


@dataclass(eq=False)
class Env:
    """A question: one reply, which is the answer. It holds no gold answer, and the task grades afterwards."""

    usual_turns: ClassVar[int] = 1
    words: ClassVar[tuple[str, ...]] = ()  # that a scratch model must gain to play it

    task: Task
    problem: Problem
    chat: Chat  # that poses the problem
    max_turns: int = 1
    reads_english: bool = True
    attempts: list[Trajectory] = field(default_factory=list)  # every solution that was put forward
    answer: Trajectory = field(default=Trajectory.of("", "length"))  # the one that stands

    def reset(self) -> Chat:
        self.attempts = []
        return self.chat

    def stop_callback(self) -> Callable[[str], bool] | None:
        """What may interrupt the next reply."""
        return None

    async def step(self, trajectory: Trajectory) -> str | None:
        """Take the model's latest turn. Returns the observation that it is given next, or None at the end."""
        self.attempts.append(trajectory)
        self.answer = trajectory
        return None


class SelfCorrection(Env):
    """The model checks its own attempt, with no feedback from outside."""

    usual_turns, words = 2, (PASSED, FAILED)

    async def step(self, trajectory: Trajectory) -> str | None:
        if not self.attempts:
            await super().step(trajectory)
        elif solution := correction(trajectory.response):
            self.attempts.append(Trajectory.of(solution, trajectory.finish_reason, trajectory.mean_logprob))
            self.answer = self.attempts[-1] if trajectory.finished else self.answer
        else:
            return None
        return self.review if len(self.attempts) < self.max_turns else None

    @property
    def review(self) -> str:
        """A model that reads no English is shown the problem again."""
        return CHECK if self.reads_english else self.chat[-1].text


def correction(check: str) -> str:
    """The new solution in a check; empty if the attempt stands."""
    if final_text(check).lstrip("*'\" \n").casefold().startswith(PASSED.casefold()):
        return ""
    return check.replace(FAILED, "", 1).lstrip()


@dataclass
class _UntilProgram:
    """What a model says about its program is paid for, and changes nothing."""

    text: str = field(default="", repr=False)

    def __call__(self, piece: str) -> bool:
        self.text += piece
        block = find_program(text_after_thinking(self.text)) if "`" in piece else None
        return bool(block and block.closed)


class ProgramRepair(Env):
    """Program of Thoughts: the model writes a program, a sandbox runs it, and any error goes back."""

    usual_turns = 3

    def reset(self) -> Chat:
        *history, asked = super().reset()
        # A puzzle's usual prompt asks for a trace.
        prompt = self.task.write_prompt(self.problem, None) if self.task.solver else asked.text
        return (*history, Turn.of("user", prompt if REQUEST in prompt else f"{prompt}{REQUEST}\n"))

    def stop_callback(self) -> Callable[[str], bool]:
        return _UntilProgram()

    async def step(self, trajectory: Trajectory) -> str | None:
        said, answer, error = text_after_thinking(trajectory.response), "", "it was too long, and was cut off"
        block = find_program(said)
        if trajectory.finished or (block and block.closed):
            answer, error = await asyncio.to_thread(run_program, said)
            closing = "\n```" * bool(block and not block.closed) + (error and f"\nIt failed: {error}")
            # Left blank, the label keeps a number in a failed program from being read as its answer.
            response = f"{trajectory.response.rstrip()}{closing}\nAnswer: {answer}"
            trajectory = Trajectory.of(response, "stop", trajectory.mean_logprob)
        await super().step(trajectory)
        return None if answer or len(self.attempts) >= self.max_turns else f"That failed: {error}. {REQUEST}"


# Each is named as the strategy that plays it.
ENVS: dict[str, type[Env]] = {"single": Env, "self-correct": SelfCorrection, "program": ProgramRepair}
