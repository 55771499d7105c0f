"""What commands return, and what a run folder stores."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from tersely.core.decoding import Decoding
from tersely.core.records import Status

RUN_FORMAT = 2


class Sample(BaseModel):
    """One graded response: a line of `samples/NAME.jsonl`. What cannot be known is null."""

    id: str
    sample: int
    task: str
    problem: str
    answer: str | None
    response: str
    finish_reason: str
    status: Status
    extracted: str | None
    reason: str
    steps: int
    tokens: int | None
    backtracks: int
    invalid_steps: int
    gap: int | None
    prompt_tokens: int | None = Field(default=None, description="read: each prompt once, and scored text")
    estimated: bool = Field(default=False, description="some of the counts are estimates")
    first_correct: bool | None = Field(default=None, description="the attempt that it went on to revise")
    history: list[dict[str, Any]] = Field(default=[], description="the chat messages before the problem")

    @property
    def key(self) -> tuple[str, str, str]:
        """Equal for samples of one problem."""
        return self.task, self.problem, repr(self.history)


class Result(BaseModel):
    """One model's figures on one set of problems. Shares run from 0 to 1."""

    name: str
    problems: int
    samples: int
    errors: int
    accuracy: float
    accuracy_ci: tuple[float, float]
    mean_steps: float
    mean_steps_ci: tuple[float, float]
    mean_steps_solved: float | None
    mean_tokens: float | None
    mean_tokens_ci: tuple[float, float] | None = None
    truncated: float
    backtracked: float
    first_try: float
    recovery: float | None
    invalid_steps: float
    mean_gap: float | None
    pass_at_k: dict[int, float]
    decoding: Decoding | None = None
    dtype: str | None = Field(default=None, description="of a local model's arithmetic")
    mean_total_tokens: float | None = Field(default=None, description="written and read")
    mean_total_tokens_ci: tuple[float, float] | None = None
    tokens_per_solved: float | None = Field(default=None, description="written and read")
    seconds_per_solved: float | None = None
    estimated: bool = Field(default=False, description="some of the token counts are estimates")
    cons_at_k: dict[int, float] = {}
    strategy: str | None = Field(default=None, description="in an evaluation, the spec to pass to --strategy")
    guided: bool = Field(default=False, description="the rules masked its moves and wrote its states")
    wrong_to_right: float | None = Field(default=None, description="responses that revising mended")
    right_to_wrong: float | None = Field(default=None, description="responses that revising spoilt")

    @property
    def failed(self) -> float:
        """The share of responses that were never produced or graded."""
        return self.errors / (self.errors + self.samples)


class Comparison(BaseModel):
    """`name` against `baseline`, paired on the problems that both answered."""

    name: str
    baseline: str
    problems: int
    accuracy_gain: float
    accuracy_gain_ci: tuple[float, float]
    step_cut: float | None
    step_cut_ci: tuple[float, float] | None
    token_cut: float | None = None
    token_cut_ci: tuple[float, float] | None = None
    total_token_cut: float | None = None
    total_token_cut_ci: tuple[float, float] | None = None
    inconclusive: str | None = Field(default=None, description="why these figures are no result, if so")


class Choice(BaseModel):
    """The strategy with the fewest total tokens among those that keep the best accuracy."""

    name: str
    strategy: str
    against_best: Comparison | None = Field(description="null if it is itself the most accurate")


class StageCost(BaseModel):
    """What a stage spent. Tokens are response tokens that the model was trained on."""

    name: str
    seconds: float
    supervised_tokens: int
    sampled_tokens: int


class Preflight(BaseModel):
    """What was measured and chosen before training: `preflight.json`."""

    max_tokens: int
    lora: int = Field(description="the rank, or 0 for full fine-tuning")
    accuracy: float
    mean_tokens: float
    minutes: float = Field(description="an estimate, like the next")
    gigabytes: float


class Metrics(BaseModel):
    """A line of `metrics.jsonl`, for the updates since the line before. What was not measured is left out."""

    stage: str
    update: int = Field(description="updates done so far")
    seconds: float = Field(description="a sum, like the token counts; the rest are means")
    supervised_tokens: int | None = None
    sampled_tokens: int | None = None
    loss: float | None = Field(default=None, description="cross-entropy a taught token; DPO's loss a pair")
    score: float | None = Field(default=None, description="of the RL samples, like the next three")
    accuracy: float | None = None
    steps: float | None = None
    backtracks: float | None = None
    signal: float | None = Field(default=None, description="the share of samples with an advantage")
    kl: float | None = Field(default=None, description="to the stage's starting model, a token")
    sampler_gap: float | None = Field(default=None, description="between sampler and policy log-probs")
    tokens: float | None = Field(default=None, description="a sample")
    entropy: float | None = Field(default=None, description="a sampled token's mean surprise, in nats")
    clipped: float | None = Field(default=None, description="the share of tokens outside the trust region")
    grad_norm: float | None = Field(default=None, description="before clipping")
    value_loss: float | None = Field(default=None, description="PPO's squared error, a token")
    wrong_to_right: float | None = Field(default=None, description="between two attempts, like the next")
    right_to_wrong: float | None = None
    validation_accuracy: float | None = None
    validation_length: float | None = Field(default=None, description="in the summary's unit")
    kept: int | None = Field(default=None, description="in a stage's last row, the update handed back")


class Rollout(BaseModel):
    """A line of `rollouts/NAME.jsonl`: an episode that the stage sampled."""

    update: int
    problem: str
    answer: str | None
    response: str = Field(description="all that follows the prompt, as the model's tokenizer decodes it")
    status: Status
    tokens: int = Field(description="that the model wrote")
    score: float | None = Field(description="its reward, in an rl stage")


class Summary(BaseModel):
    """A finished run: `summary.json`."""

    format: int = RUN_FORMAT
    task: str
    unit: Literal["steps", "tokens"] = Field(default="steps", description="what length is counted in")
    results: list[Result]
    comparisons: list[Comparison] = []
    stages: list[StageCost] = []
    final_model: str | None = None
    cheapest: Choice | None = None
    verdict: str | None = Field(default=None, description="the outcome, in a sentence")
    left_out: int = Field(default=0, description="problems of the file that the model had been trained on")

    @property
    def compares_strategies(self) -> bool:
        return all(result.strategy for result in self.results)


class GradedRow(BaseModel):
    id: str
    problem: str
    status: Status
    extracted: str | None
    reason: str
    steps: int
    backtracks: int
    invalid_steps: int
    gap: int | None


class Grades(BaseModel):
    """What `grade` returns. The figures are null if no row could be graded."""

    problems: int = 0
    accuracy: float | None = None
    accuracy_ci: tuple[float, float] | None = None
    pass_at_k: dict[int, float] = {}
    mean_steps: float | None = None
    counts: dict[Status, int]
    rows: list[GradedRow]


class Solution(BaseModel):
    """What `solve` returns. `answer` is the model's plain answer."""

    problem: str
    status: Status
    reason: str
    response: str
    answer: str | None
    steps: int
    tokens: int
    prompt_tokens: int
    estimated: bool
    dtype: str | None = Field(default=None, description="of a local model's arithmetic")


class ScorerMetrics(BaseModel):
    """What `assess` returns. A figure that the file cannot give is null."""

    responses: int
    problems: int
    mean_tokens: float = Field(description="what the scorer wrote and read, a response")
    single: float | None = Field(default=None, description="accuracy of one response, like the next three")
    majority: float | None = None
    best_of_n: float | None = None
    oracle: float | None = None
    gain: float | None = Field(default=None, description="of best-of-N over the majority")
    gain_ci: tuple[float, float] | None = None
    rank: float | None = Field(default=None, description="how often a right response outscores a wrong one")
    wrong_found: float | None = Field(default=None, description="flawed solutions whose first fault it finds")
    sound_passed: float | None = Field(default=None, description="sound solutions in which it finds none")
    f1: float | None = Field(default=None, description="the harmonic mean of those two")
    scores: list[float] = Field(description="in input order")
