"""A recipe: a task, a model and the stages that train it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from tersely.core.config import Config
from tersely.core.decoding import MAX_TOKENS, PromptSettings
from tersely.evaluation.outcomes import BASE
from tersely.models.base import MAX_THOUGHTS, Shape
from tersely.tasks.attempts import FAILED, PASSED
from tersely.tasks.puzzles.forms import Form
from tersely.tasks.puzzles.styles import Style
from tersely.training.algorithms import AlgorithmName
from tersely.training.trackers import Tracker
from tersely.training.values import Reward

StageName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
Auto = Literal["auto"]
Temperatures = Annotated[list[Annotated[float, Field(ge=0, le=100)]], Field(min_length=1)]


class Stage(Config):
    start: StageName = Field(BASE, description="the stage that it goes on from; by default the one before")
    updates: int = Field(500, ge=1, le=10**7)
    batch: int = Field(128, ge=1, le=2**16, description="traces (sft) or problems (rl) an update")
    learning_rate: float = Field(1e-5, gt=0, description="AdamW's, for a pretrained model")
    scratch_rate: float = Field(0.005, gt=0, description="Muon's and AdamW's, for a scratch model")
    scratch_only: bool = Field(False, description="skip the stage for a pretrained model")
    evaluate: bool = Field(True, description="give the stage's model a row in the results")
    checks: int | None = Field(None, ge=0, le=100, description="times to validate, and keep the best state")
    tolerance: float = Field(0.01, ge=0, le=1, description="the validation accuracy that it may give up")

    words: ClassVar[tuple[str, ...]] = ()  # that a scratch model must gain
    attempts: ClassVar[int] = 1  # at a problem, in one conversation

    @property
    def card(self) -> dict[str, Any]:
        """What it changes about the way in which the model is used."""
        return {}

    @property
    def standing(self) -> int:
        """The run's final model is the last of those that stand highest."""
        return 2

    @property
    def without_solver(self) -> str | None:
        """If it needs a puzzle's solver, what to do instead."""
        return None


class ImitatingStage(Stage):
    kind: str
    file: str | None = Field(None, description="traces to imitate, in place of the solver's")

    @property
    def without_solver(self) -> str | None:
        return None if self.file else "give it a file, or run shorten"


class SftStage(ImitatingStage, Style):
    kind: Literal["sft"]
    traces: int = Field(64_000, ge=1, le=10**7, description="the most demonstrations to make")
    joined: int = Field(1, ge=1, le=64, description="traces of different problems in each sequence")
    match: list[StageName] = Field(
        [], description="train on as many tokens as these stages did, not `updates`"
    )

    @property
    def standing(self) -> int:
        return 1 if self.match else 2  # a matched stage is a baseline


class LatentStage(ImitatingStage):
    kind: Literal["latent"]
    checks: Literal[0] = 0
    hide: int = Field(4, ge=1, le=1_000, description="the first steps of a trace, which end up unwritten")
    thoughts: int = Field(0, ge=0, description="continuous ones, in place of each hidden step")
    ramp: float = Field(0.6, ge=0, le=0.95, description="the share of the updates over which steps go")

    words = ("Answer:", "(", ")")

    @property
    def card(self) -> dict[str, Any]:
        return {"thoughts": self.hide * self.thoughts}

    @model_validator(mode="after")
    def _few_thoughts(self) -> Self:
        if self.hide * self.thoughts > MAX_THOUGHTS:
            raise ValueError(f"hide times thoughts must be at most {MAX_THOUGHTS}")
        return self


class SamplingStage(Stage):
    """A stage that learns from responses sampled as it goes."""

    updates: int = Field(50, ge=1, le=10**7)
    batch: int = Field(32, ge=1, le=2**16)
    learning_rate: float = Field(1e-6, gt=0)
    samples: int = Field(4, ge=2, le=256, description="responses a problem")
    temperature: float = Field(1.0, gt=0, le=100)
    max_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS, description="in place of the recipe's")
    lesson_steps: int = Field(1, ge=1, le=1_000, description="optimizer steps that an update's lessons fill")


class StarStage(SamplingStage):
    kind: Literal["star"]
    learning_rate: float = Field(1e-5, gt=0)
    samples: int = Field(4, ge=1, le=256)
    teacher: str | None = Field(None, description="the model that writes the responses; by default its own")


class DpoStage(SamplingStage):
    kind: Literal["dpo"]
    file: str | None = Field(None, description="pairs to learn from, in place of sampled ones")
    beta: float = Field(0.1, gt=0, description="how tightly the starting model holds it")
    imitation: float = Field(0.2, ge=0, description="the weight of cross-entropy on the chosen responses")


class ScorerStage(SamplingStage):
    kind: Literal["scorer"]
    learning_rate: float = Field(5e-5, gt=0)
    checks: Literal[0] = 0
    teacher: str | None = Field(None, description="the model that writes the responses; by default its own")
    rollouts: int = Field(0, ge=0, le=256, description="from each step, to label it; 0 labels outcomes only")
    best_of: int = Field(8, ge=2, le=1_000, description="responses a problem in its test")

    @property
    def standing(self) -> int:
        return 0


class RevisingStage(SamplingStage):
    words, attempts = (PASSED, FAILED), 2

    @property
    def card(self) -> dict[str, Any]:
        return {"strategy": "self-correct"}


class CorrectionStage(RevisingStage):
    kind: Literal["correction"]
    learning_rate: float = Field(1e-5, gt=0)


class TwoAttemptStage(RevisingStage):
    kind: Literal["two-attempt"]
    lesson_steps: Literal[1] = 1
    kl: float = Field(0.01, ge=0, description="the weight of the KL term to the starting model")
    bonus: float = Field(10, ge=0, description="times the second attempt's gain over the first")
    hold: float = Field(0, ge=0, description="above 0, first attempts get no reward and this many times kl")


class RlStage(SamplingStage, Reward):
    kind: Literal["rl"]
    algorithm: AlgorithmName = "rloo"
    epochs: int | None = Field(None, ge=1, le=100, description="optimizer steps on each update's responses")
    gae_lambda: float = Field(1.0, ge=0, le=1, description="lower, PPO leans more on its value head")
    entropy: float = Field(0, ge=0, description="the weight of an entropy bonus")
    entropy_target: float | None = Field(None, gt=0, description="the bonus is paid only below this")
    kl: float = Field(0.1, ge=0, description="the weight of the KL term to the starting model")
    policy: float = Field(1.0, ge=0, description="the weight of the RL loss")
    coached: int = Field(0, ge=0, description="responses a problem that the solver corrects and finishes")
    drills: int = Field(0, ge=0, le=2**16, description="drills mixed into each update")
    prune: float = Field(
        0, ge=0, le=1, description="the chance that a lesson skips a last move that must miss"
    )
    drill_tries: int = Field(4, ge=2, le=100, description="the tries after which such a drill gives up")

    @property
    def card(self) -> dict[str, Any]:
        return {"suffix": f"Think for {self.target_tokens} tokens."} if self.target_tokens else {}

    @property
    def without_solver(self) -> str | None:
        return "set coached and drills to 0" if self.coached or self.drills else None

    @model_validator(mode="after")
    def _teaches(self) -> Self:
        if self.coached > self.samples:
            raise ValueError("coached must be at most samples")
        if not (self.policy or self.coached or self.drills):
            raise ValueError("one of policy, coached and drills must be above 0")
        if self.algorithm == "rloo" and (self.epochs or 1) > 1:
            raise ValueError("rloo takes one step on each sample; for more epochs choose a clipped algorithm")
        if self.entropy_target and not self.entropy:
            raise ValueError("entropy_target needs an entropy weight above 0")
        return self


AnyStage = Annotated[
    SftStage | LatentStage | StarStage | DpoStage | ScorerStage | CorrectionStage | TwoAttemptStage | RlStage,
    Field(discriminator="kind"),
]


class Problems(Config):
    """How many problems each split has."""

    train: int = Field(64_000, ge=1, le=10**7, description="at most: a small setting gives all that it has")
    validation: int = Field(500, ge=1, le=10**6)
    test: int = Field(1_000, ge=1, le=10**6)


class Recipe(PromptSettings):
    seed: int = Field(0, ge=0, lt=2**63)
    model: str | None = Field(None, description="without one, a scratch model is made")
    data: str | None = Field(None, description="a file of problems, in place of drawn ones")
    test: str | None = Field(None, description="a file of test problems, in place of the test split")
    exclude: str | None = Field(None, description="a file of problems that must not be trained on")
    form: Form = "compact"
    max_tokens: Annotated[int, Field(ge=1, le=MAX_TOKENS)] | Auto | None = Field(
        None, description="of a response"
    )
    lora: Annotated[int, Field(ge=0, le=1024)] | Auto = Field(0, description="its rank; 0 trains all weights")
    preflight: bool = Field(False, description="sample the model first, to fill in what is set to auto")
    baselines: list[Literal["base", "concise", "cap"]] = Field([], description="rows for the starting model")
    parallel: Literal["ddp", "fsdp"] = "ddp"
    sampler: Literal["local", "vllm"] = "local"
    log: list[Tracker] = Field([], description="where metrics also go")
    temperatures: Temperatures | Literal["model"] = Field([0.0, 0.5, 1.0])
    task: dict[str, Any]
    scratch: Shape = Shape()
    problems: Problems = Problems()
    stages: dict[StageName, AnyStage] = Field(min_length=1)

    @classmethod
    def place(cls, location: tuple) -> tuple:
        """Pydantic also names the member of a union that it tried, which no recipe does."""
        if location[:1] == ("stages",):
            return location[:2] + location[3:]
        return location[:1] if location[:1] in (("max_tokens",), ("lora",), ("temperatures",)) else location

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
                previous = previous if stage.get("kind") == "scorer" else name
        return {**values, "stages": stages}

    @property
    def prompting(self) -> dict[str, Any]:
        return self.model_dump(include=set(PromptSettings.model_fields))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "auto" in (self.max_tokens, self.lora) and not self.preflight:
            raise ValueError('a setting of "auto" needs preflight = true')
        if any(stage.card.get("thoughts") for stage in self.stages.values()) and self.parallel == "fsdp":
            raise ValueError('continuous thoughts cannot be sharded; set parallel = "ddp"')
        if len({*self.baselines, *self.stages}) < len(self.baselines) + len(self.stages):
            raise ValueError("each baseline and stage needs a name of its own")
        return self

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if BASE in self.stages:
            raise ValueError(f"{BASE} stands for the starting model; give that stage another name")
        earlier = [BASE]
        for name, stage in self.stages.items():
            for needed in [stage.start, *(stage.match if isinstance(stage, SftStage) else [])]:
                if needed not in earlier:
                    raise ValueError(f"stage {name} refers to {needed!r}, which is not an earlier stage")
            earlier.append(name)
        if not any(stage.evaluate and not stage.scratch_only for stage in self.stages.values()):
            raise ValueError("at least one stage must be evaluated and not scratch_only")
        return self
