"""What every model offers, and the card that says how it was trained to be used."""

import json
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self

from pydantic import Field, model_validator

from tersely.config import Config
from tersely.core.thinking import final_text
from tersely.data.runs import Run
from tersely.errors import CallError, InputError, Stopped
from tersely.records import Decoding, Problem, Reply
from tersely.steps.attempts import CHECK
from tersely.steps.drafts import Drafter
from tersely.steps.forms import Form, describe
from tersely.tasks import Puzzle, Task

CARD_FILE = "tersely.json"
HEAD_FILE = "head.safetensors"  # a scorer has one
MAX_TOKENS = 131_072
MAX_THOUGHTS = 256


Chat = tuple[tuple[str, str], ...]  # roles and their texts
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
        return (*self.history, ("user", self.prompt))

    def followed(self, said: str, prompt: str) -> Self:
        """The next turn, once the model has said that."""
        return self._replace(
            history=(*self.chat, ("assistant", said.strip() or "(no answer)")), prompt=prompt
        )


def as_messages(chat: Chat) -> list[dict[str, str]]:
    return [{"role": role, "content": text.strip()} for role, text in chat]


class Card(Config):
    """Stored beside a model's weights. A model without one gets these defaults."""

    task: str | None = None
    form: Form = "paper"
    prompt: Literal["bare", "instructed"] = "instructed"
    scratch: bool = False
    temperature: float = Field(0.0, ge=0, le=100)
    max_tokens: int = Field(1024, ge=1, le=MAX_TOKENS)
    suffix: str = ""  # a last line of every prompt
    strategy: Literal["single", "program", "self-correct"] = "single"  # used where none is named
    thoughts: int = Field(0, ge=0, le=MAX_THOUGHTS)  # continuous ones, with which each response begins

    @classmethod
    def of(cls, source: str) -> Self:
        path = Path(source) / CARD_FILE
        try:
            return cls.read(json.loads(path.read_bytes()), str(path)) if path.is_file() else cls()
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is damaged ({error}); restore it") from None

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

    def request(self, task: Task, problem: Problem, seed: int) -> Request:
        """Drafts pay only for a model that was trained to write in the rules' form."""
        drafter = Drafter(task, problem, self.form) if self.task and isinstance(task, Puzzle) else None
        return Request(self.write_prompt(task, problem), seed, drafter)

    def review(self, request: Request, attempt: str) -> Request:
        """The request for a second attempt. A model that reads no English is shown the problem again."""
        prompt = request.prompt if self.scratch else CHECK
        return request.followed(final_text(attempt), prompt)._replace(drafter=None)

    def decoding(self, temperature: float | None = None, max_tokens: int | None = None) -> Decoding:
        """The model's own settings, except for those given."""
        given = {"temperature": temperature, "max_tokens": max_tokens}
        card = self.read(self.model_dump() | {k: v for k, v in given.items() if v is not None}, "decoding")
        return Decoding(temperature=card.temperature, max_tokens=card.max_tokens)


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
    opens_thinking: bool  # whether its prompts end inside a thinking tag
    width: int  # this many problems at a time keep it busy

    async def lacks(self, need: Need) -> str | None:
        """Why it cannot do that, if it cannot."""

    async def complete(self, request: Request) -> Reply:
        """The request has its limit and temperature. Cancelling the call stops the work."""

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


def is_url(model: str | Path) -> bool:
    return "://" in str(model)


def locate(model: str | Path, scorer: bool = False) -> str:
    """A model folder's absolute path, or a Hub name. A run folder stands for its final model."""
    path = Path(model).expanduser()
    if is_url(model):
        raise InputError("this needs weights, not a server; give a run folder, a model folder or a Hub name")
    if (path / HEAD_FILE).is_file() and not scorer:
        raise InputError(f"{model} is a scorer, and writes nothing; use it as in best-of-n:scorer={model}")
    if (path / "config.json").is_file():
        return str(path.resolve())
    if (path / "config.toml").is_file():
        if final := Run(path).summary().final_model:
            return locate(Run(path).model_path(final), scorer)
        raise InputError(f"{model} holds an evaluation and no model; give a folder made by train")
    if path.exists() or path.is_absolute() or len(path.parts) > 2 or str(model).startswith((".", "runs/")):
        raise InputError(f"there is no model in {model}; give a run folder, a model folder or a Hub name")
    return str(model)


def weights_stamp(source: str) -> list[tuple[str, int]]:
    return sorted((file.name, file.stat().st_mtime_ns) for file in Path(source).glob("*.safetensors"))


def require_torch() -> None:
    if not all(map(find_spec, ("torch", "transformers", "numba"))):
        raise InputError("local models need the 'train' extra; run: pip install 'tersely[train]'")
