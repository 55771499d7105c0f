"""How a model is meant to be prompted and sampled: `tersely.json`, or else its publisher's settings."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from tersely.core.decoding import Decoding
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.core.records import Form, Problem
from tersely.core.trajectory import Chat, Turn
from tersely.models.sources import GENERATION_FILE, METADATA_FILE, adapter_base, read_json, settings_folder
from tersely.tasks import Task

MAX_THOUGHTS = 256
# Of a generation config, each with the value at which it does nothing.
UNAPPLIED = {"repetition_penalty": 1, "min_p": 0, "typical_p": 1, "no_repeat_ngram_size": 0}


class ModelMetadata(Decoding):
    """Stored beside a model's weights. A model without it samples as its generation config says."""

    task: str | None = None
    form: Form = "paper"
    prompt: Literal["bare", "instructed"] = "instructed"
    scratch: bool = False
    suffix: str = ""  # a last line of every prompt
    strategy: Literal["single", "program", "self-correct"] = "single"  # used where none is named
    thoughts: int = Field(0, ge=0, le=MAX_THOUGHTS)  # continuous ones, with which each response begins
    named_splits: bool = Field(False, description="its splits also hash the task's name, as in format 1")
    rerenders: bool = Field(False, description="it was taught its earlier turns as text, as in format 1")

    @classmethod
    def of(cls, source: str | Path) -> Self:
        """A Hub model's small files are fetched for this."""
        folder = settings_folder(source)
        if (folder / METADATA_FILE).is_file():
            return cls.stored(folder)
        if not (folder / GENERATION_FILE).is_file() and (base := adapter_base(source)):
            return cls.of(base)
        return cls.read(_published(folder / GENERATION_FILE), str(folder / GENERATION_FILE))

    @classmethod
    def stored(cls, source: str | Path) -> Self:
        """What tersely wrote beside the weights, if the source is a folder that has it."""
        values = read_json(path := Path(source) / METADATA_FILE)
        format_1 = {"named_splits": bool(values), "rerenders": values.get("strategy") == "self-correct"}
        return cls.read({"temperature": 0.0} | format_1 | values, str(path))

    def splits_by_name(self, task: Task) -> bool:
        return self.named_splits and str(self.task).partition(":")[0] == task.spec.partition(":")[0]

    def changed(self, **settings: Any) -> Self:
        """With those of the settings that are given."""
        given = {key: value for key, value in settings.items() if value not in (None, {})}
        return self.read(self.model_dump() | given, "decoding")

    def decoding(self, temperature: float | None = None, max_tokens: int | None = None) -> Decoding:
        """The model's own settings, except for those given."""
        changed = self.changed(temperature=temperature, max_tokens=max_tokens)
        return Decoding(**changed.model_dump(include=set(Decoding.model_fields)))

    def require_task(self, task: Task) -> None:
        """A scratch model has words for one task only."""
        if self.scratch and (own := str(self.task).partition(":")[0]) != task.name:
            raise InputError(f"this model was made for {own} and cannot read {task.name}; train one for it")

    def write_prompt(self, task: Task, problem: Problem) -> str:
        text = task.write_prompt(problem, self.form, instructed=self.prompt == "instructed")
        return f"{text}{self.suffix}\n" if self.suffix else text

    def chat(self, task: Task, problem: Problem) -> Chat:
        """The turns that pose the problem. A system prompt of the problem's own follows the model's."""
        history = () if self.scratch else problem.history
        if self.system and not self.scratch:
            own = [turn for turn in history[:1] if turn.role == "system"]
            system = "\n\n".join([self.system, *(turn.text for turn in own)])
            history = (Turn.of("system", system), *history[len(own) :])
        return (*history, Turn.of("user", self.write_prompt(task, problem)))


def _published(path: Path) -> dict[str, Any]:
    """A config that gives a temperature samples unless it says not to, as vLLM reads it."""
    config = {key: value for key, value in read_json(path).items() if value is not None}
    if unapplied := [key for key, idle in UNAPPLIED.items() if config.get(key, idle) != idle]:
        note(f"note: the model's generation config sets {', '.join(unapplied)}, which tersely does not apply")
    if not config.get("do_sample", "temperature" in config):
        return {"temperature": 0.0}
    top_k = config.get("top_k")
    top_p, temperature = config.get("top_p"), config.get("temperature", 1.0)
    return {"temperature": temperature, "top_p": top_p, "top_k": top_k and max(0, top_k)}
