"""The one way to get text from a model, for training, evaluation, strategies and serving alike."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple, Protocol, Self

from tersely.core.errors import CallError, InputError, Stopped
from tersely.core.records import Problem
from tersely.core.trajectory import Chat, Part, Trajectory, Turn
from tersely.models.metadata import ModelMetadata
from tersely.tasks import Task

Capability = Literal["continuing", "logprobs", "masking", "language", "checking"]
CAPABILITIES: dict[Capability, str] = {
    "continuing": "goes on from a reply that was begun",
    "logprobs": "gives log-probs",
    "masking": "can be held to the legal moves",
    "language": "reads English",
    "checking": "can check an attempt",
}


class Request(NamedTuple):
    chat: Chat
    seed: int  # with the chat, it fixes the sample whatever else is in the batch
    temperature: float | None = None  # in place of the model's own
    max_tokens: int | None = None
    prefill: str = ""  # the response begins with this text
    one_line: bool = False  # stop at the first line break
    choices: tuple[str, ...] = ()  # it must write one of these, none of which begins another
    drafter: Callable[[str], str] | None = None  # speeds sampling up, and never changes a sample
    # It is shown each new token's text, and returns True to interrupt. Its repr must name its settings.
    stop_callback: Callable[[str], bool] | None = None

    @classmethod
    def of(cls, metadata: ModelMetadata, task: Task, problem: Problem, seed: int) -> Self:
        """Drafts pay only for a model that was trained to write in the rules' form."""
        drafter = task.solver.drafter(problem, metadata.form) if metadata.task and task.solver else None
        return cls(metadata.chat(task, problem), seed, drafter=drafter)

    @property
    def prompt(self) -> str:
        return self.chat[-1].text

    def with_prompt(self, prompt: str) -> Self:
        return self._replace(chat=(*self.chat[:-1], Turn.of("user", prompt)))

    def followed(self, replied: Trajectory, observation: str) -> Self:
        """The next turn. A local model goes on from the reply's ids, and a server is sent its final text."""
        reply = replied.turns[-1]
        said = Turn("assistant", (Part("text", reply.text.strip() or "(no answer)"),), tokens=reply.tokens)
        return self._replace(chat=(*self.chat, said, Turn.of("user", observation)), drafter=None)


class Sampler(Protocol):
    """It takes any number of requests at once, and batches or queues them itself."""

    concurrency: int  # this many problems at a time keep it busy

    @property
    def metadata(self) -> ModelMetadata: ...

    async def generate(self, request: Request) -> Trajectory:
        """The chat with the reply, which includes any prefill and any thinking tag that the prompt opened.

        Cancelling the call stops the work.
        """

    async def lacks(self, capability: Capability) -> str | None:
        """Why it cannot do that, if it cannot."""

    def render(self, request: Request) -> str:
        """What the model would be given."""

    async def close(self) -> None:
        """Let go of connections and caches. It can be used again."""


@asynccontextmanager
async def using(sampler: Sampler, needs: Mapping[str, Collection[Capability]]) -> AsyncIterator[None]:
    """Nothing starts until the model is known to have what each user needs. It is closed afterwards."""
    try:
        for user, need in ((user, need) for user, own in needs.items() for need in sorted(own)):
            if reason := await sampler.lacks(need):
                wanted = f"{user} needs a model that {CAPABILITIES[need]}"
                raise InputError(f"{wanted}, but {reason}; choose another strategy or model")
        yield
    except CallError as error:
        raise Stopped(str(error)) from None
    finally:
        await sampler.close()
