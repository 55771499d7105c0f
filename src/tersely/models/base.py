"""What every model offers, and the card that says how it was trained to be used."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self

from pydantic import Field, model_validator

from tersely.core.config import Config
from tersely.core.decoding import Decoding
from tersely.core.errors import CallError, InputError, Stopped
from tersely.core.progress import note
from tersely.core.records import Problem, Reply
from tersely.core.thinking import final_text
from tersely.core.trajectory import Chat, Turn
from tersely.models.sources import CARD_FILE, GENERATION_FILE, adapter_base, read_json, settings_folder
from tersely.tasks import Puzzle, Task
from tersely.tasks.attempts import CHECK
from tersely.tasks.puzzles.drafts import Drafter
from tersely.tasks.puzzles.forms import Form, describe

MAX_THOUGHTS = 256
# Of a generation config, each with the value at which it does nothing.
UNAPPLIED = {"repetition_penalty": 1, "min_p": 0, "typical_p": 1, "no_repeat_ngram_size": 0}


Need = Literal["continuing", "logprobs", "masking", "language", "checking"]
NEEDS: dict[Need, str] = {
    "continuing": "goes on from a reply that was begun",
    "logprobs": "gives log-probs",
    "masking": "can be held to the legal moves",
    "language": "reads English",
    "checking": "can check an attempt",
}


class Request(NamedTuple):
    prompt: str
    seed: int  # with the prompt, it fixes the sample whatever else is in the batch
    drafter: Callable[[str], str] | None = None  # speeds sampling up, and never changes a sample
    max_tokens: int | None = None  # a lower limit for this response alone
    lead: str = ""  # the response goes on from this text, which the reply leaves out
    one_line: bool = False  # stop at the first line break
    temperature: float | None = None  # in place of the usual one
    history: Chat = ()  # the turns before the prompt
    options: tuple[str, ...] = ()  # the reply must be one of these, none of which begins another
    # It is shown each new token's text, and returns True to cut the reply. Its repr must name its settings.
    watch: Callable[[str], bool] | None = None

    @property
    def chat(self) -> Chat:
        return (*self.history, Turn.of("user", self.prompt))

    def followed(self, said: str, prompt: str) -> Self:
        """The next turn, once the model has said that."""
        return self._replace(
            history=(*self.chat, Turn.of("assistant", said.strip() or "(no answer)")), prompt=prompt
        )


def as_messages(chat: Chat) -> list[dict[str, Any]]:
    messages = [turn.message() for turn in chat]
    for message in messages:
        if isinstance(message["content"], str):
            message["content"] = message["content"].strip()
    return messages


class Card(Decoding):
    """Stored beside a model's weights. A model without one samples as its generation config says."""

    task: str | None = None
    form: Form = "paper"
    prompt: Literal["bare", "instructed"] = "instructed"
    scratch: bool = False
    suffix: str = ""  # a last line of every prompt
    strategy: Literal["single", "program", "self-correct"] = "single"  # used where none is named
    thoughts: int = Field(0, ge=0, le=MAX_THOUGHTS)  # continuous ones, with which each response begins
    named_splits: bool = Field(False, description="its splits also hash the task's name, as in format 1")

    @classmethod
    def of(cls, source: str | Path) -> Self:
        """A Hub model's small files are fetched for this."""
        folder = settings_folder(source)
        if (folder / CARD_FILE).is_file():
            return cls.stored(folder)
        if not (folder / GENERATION_FILE).is_file() and (base := adapter_base(source)):
            return cls.of(base)
        return cls.read(_published(folder / GENERATION_FILE), str(folder / GENERATION_FILE))

    @classmethod
    def stored(cls, source: str | Path) -> Self:
        """What tersely wrote beside the weights, if the source is a folder that has it."""
        values = read_json(path := Path(source) / CARD_FILE)
        return cls.read({"named_splits": bool(values), "temperature": 0.0} | values, str(path))

    def splits_by_name(self, task: Task) -> bool:
        return self.named_splits and str(self.task).partition(":")[0] == task.spec.partition(":")[0]

    def changed(self, **settings: Any) -> Self:
        """With those of the settings that are given."""
        given = {key: value for key, value in settings.items() if value not in (None, {})}
        return self.read(self.model_dump() | given, "decoding")

    def require_task(self, task: Task) -> None:
        """A scratch model has words for one task only."""
        if self.scratch and (own := str(self.task).partition(":")[0]) != task.name:
            raise InputError(f"this model was made for {own} and cannot read {task.name}; train one for it")

    def write_prompt(self, task: Task, problem: Problem) -> str:
        text = task.write_problem(problem) + "\n"
        if not isinstance(task, Puzzle):
            text += task.instructions() and task.instructions() + "\n"
        elif self.prompt == "instructed":
            text = f"{task.instructions()} {describe(self.form)}\n{text}"
        return text + (self.suffix and self.suffix + "\n")

    def history(self, problem: Problem) -> Chat:
        """The turns before the problem. A system prompt of the problem's own follows the model's."""
        if self.scratch or not self.system:
            return () if self.scratch else problem.history
        if problem.history and (own := problem.history[0]).role == "system":
            return (Turn.of("system", f"{self.system}\n\n{own.text}"), *problem.history[1:])
        return (Turn.of("system", self.system), *problem.history)

    def chat(self, task: Task, problem: Problem) -> Chat:
        return (*self.history(problem), Turn.of("user", self.write_prompt(task, problem)))

    def request(self, task: Task, problem: Problem, seed: int) -> Request:
        """Drafts pay only for a model that was trained to write in the rules' form."""
        drafter = Drafter(task, problem, self.form) if self.task and isinstance(task, Puzzle) else None
        return Request(self.write_prompt(task, problem), seed, drafter, history=self.history(problem))

    def review(self, request: Request, attempt: str) -> Request:
        """The request for a second attempt. A model that reads no English is shown the problem again."""
        prompt = request.prompt if self.scratch else CHECK
        return request.followed(final_text(attempt), prompt)._replace(drafter=None)

    def decoding(self, temperature: float | None = None, max_tokens: int | None = None) -> Decoding:
        """The model's own settings, except for those given."""
        card = self.changed(temperature=temperature, max_tokens=max_tokens)
        return Decoding(**card.model_dump(include=set(Decoding.model_fields)))


def _published(path: Path) -> dict[str, Any]:
    """A config that gives a temperature samples unless it says not to, as vLLM reads it."""
    config = {key: value for key, value in read_json(path).items() if value is not None}
    if unapplied := [key for key, idle in UNAPPLIED.items() if config.get(key, idle) != idle]:
        note(f"note: the model's generation config sets {', '.join(unapplied)}, which tersely does not apply")
    if not config.get("do_sample", "temperature" in config):
        return {"temperature": 0.0}
    top_k = config.get("top_k")
    return {
        "temperature": config.get("temperature", 1.0),
        "top_p": config.get("top_p"),
        "top_k": top_k and max(0, top_k),
    }


class Shape(Config):
    """The size of a scratch model."""

    width: int = Field(64, ge=8, le=4096)
    layers: int = Field(4, ge=1, le=64)
    heads: int = Field(4, ge=1)

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.width % (4 * self.heads):
            raise ValueError("width must be a multiple of 4 x heads")
        return self


class Backend(Protocol):
    """A model that takes any number of calls at once, and batches or queues them itself."""

    card: Card
    width: int  # this many problems at a time keep it busy

    async def lacks(self, need: Need) -> str | None:
        """Why it cannot do that, if it cannot."""

    async def complete(self, request: Request) -> Reply:
        """Cancelling the call stops the work. Where the prompt opens the thinking tag, so does the reply."""

    def show(self, request: Request) -> str:
        """What the model would be given."""

    async def close(self) -> None: ...


@asynccontextmanager
async def using(backend: Backend, needs: Mapping[str, Collection[Need]]) -> AsyncIterator[None]:
    """Nothing starts until the model is known to have what each user needs. It is closed afterwards."""
    try:
        for user, need in ((user, need) for user, own in needs.items() for need in sorted(own)):
            if reason := await backend.lacks(need):
                raise InputError(
                    f"{user} needs a model that {NEEDS[need]}, but {reason}; choose another strategy or model"
                )
        yield
    except CallError as error:
        raise Stopped(str(error)) from None
    finally:
        await backend.close()
