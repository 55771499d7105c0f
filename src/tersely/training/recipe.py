"""A recipe: a task, a model and the stages that train it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from tersely.core.config import unknown
from tersely.core.decoding import MAX_TOKENS, DType, PromptSettings
from tersely.core.records import Form
from tersely.data.splits import SplitSizes
from tersely.evaluation.outcomes import BASE
from tersely.inference.local import Backend
from tersely.models.scratch import Shape
from tersely.training.methods import STAGES
from tersely.training.stage import Stage, StageName
from tersely.training.trackers import Tracker

Auto = Literal["auto"]
Temperatures = Annotated[list[Annotated[float, Field(ge=0, le=100)]], Field(min_length=1)]


def _of_its_kind(stage: Any) -> Any:
    if not isinstance(stage, Mapping):
        return stage
    if (kind := str(stage.get("kind"))) not in STAGES:
        raise ValueError(unknown("kind", kind, STAGES) if "kind" in stage else "it needs the key 'kind'")
    return STAGES[kind].model_validate(stage)


AnyStage = SerializeAsAny[Annotated[Stage, BeforeValidator(_of_its_kind)]]


class Recipe(PromptSettings):
    seed: int = Field(0, ge=0, lt=2**63)
    model: str | None = Field(None, description="without one, a scratch model is made")
    data: str | None = Field(None, description="a file of problems, in place of drawn ones")
    test: str | None = Field(None, description="a file of test problems, in place of the test split")
    exclude: str | None = Field(None, description="a file of problems that must not be trained on")
    form: Form = "compact"
    max_tokens: Annotated[int, Field(ge=1, le=MAX_TOKENS)] | Auto | None = None
    lora: Annotated[int, Field(ge=0, le=1024)] | Auto = Field(0, description="its rank; 0 trains all weights")
    preflight: bool = Field(False, description="sample the model first, to fill in what is set to auto")
    baselines: list[Literal["base", "concise", "cap"]] = Field([], description="rows for the starting model")
    device: Literal["auto", "cpu", "cuda", "mps", "xpu"] = "auto"
    dtype: DType = Field("auto", description="of the arithmetic")
    parallel: Literal["ddp", "fsdp"] = "ddp"
    sampler: Backend = "local"
    log: list[Tracker] = Field([], description="where metrics also go")
    temperatures: Temperatures | Literal["model"] = Field([0.0, 0.5, 1.0])
    task: dict[str, Any]
    scratch: Shape = Shape()
    problems: SplitSizes = SplitSizes()
    stages: dict[StageName, AnyStage] = Field(min_length=1)

    @classmethod
    def place(cls, location: tuple) -> tuple:
        """Pydantic also names a stage's part, or the member of a union, which no recipe does."""
        parts = {part for kind in STAGES.values() for part in kind.parts()}
        if location[:1] == ("stages",) and parts.intersection(location[2:3]):
            return location[:2] + location[3:]
        return location[:1] if location[:1] in (("max_tokens",), ("lora",), ("temperatures",)) else location

    @property
    def prompting(self) -> dict[str, Any]:
        return self.model_dump(include=set(PromptSettings.model_fields))

    @model_validator(mode="before")
    @classmethod
    def _chained(cls, values: Any) -> Any:
        """A stage goes on from the one before it, past any scorer, unless it says otherwise."""
        if not (isinstance(values, Mapping) and isinstance(values.get("stages"), Mapping)):
            return values
        stages, previous = dict(values["stages"]), BASE
        for name, stage in stages.items():
            if isinstance(stage, Mapping):
                stages[name] = {"start": previous, **stage}
                previous = name if STAGES.get(str(stage.get("kind")), Stage).trains_policy else previous
        return {**values, "stages": stages}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "auto" in (self.max_tokens, self.lora) and not self.preflight:
            raise ValueError('a setting of "auto" needs preflight = true')
        if any(stage.metadata.get("thoughts") for stage in self.stages.values()) and self.parallel == "fsdp":
            raise ValueError('continuous thoughts cannot be sharded; set parallel = "ddp"')
        if self.dtype == "int8" and (self.parallel == "fsdp" or not self.model):
            raise ValueError('int8 needs a pretrained model and parallel = "ddp"; set dtype = "auto"')
        if len({*self.baselines, *self.stages}) < len(self.baselines) + len(self.stages):
            raise ValueError("each baseline and stage needs a name of its own")
        return self

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if BASE in self.stages:
            raise ValueError(f"{BASE} stands for the starting model; give that stage another name")
        earlier = [BASE]
        for name, stage in self.stages.items():
            for needed in (needed for needed in [stage.start, *stage.matched] if needed not in earlier):
                raise ValueError(f"stage {name} refers to {needed!r}, which is not an earlier stage")
            earlier.append(name)
        if not any(stage.evaluate and not stage.scratch_only for stage in self.stages.values()):
            raise ValueError("at least one stage must be evaluated and not scratch_only")
        return self
