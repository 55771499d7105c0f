"""What an audit returns. Shares run from 0 to 1, and what cannot be known is null."""

from typing import Literal

from pydantic import BaseModel, Field

from tersely.core.records import Status
from tersely.core.results import Comparison

Interval = tuple[float, float]


class AuditRow(BaseModel):
    file: str
    place: str
    id: str
    status: Status
    extracted: str | None
    tokens: int
    reasoning_tokens: int
    token_source: Literal["log", "tokenizer", "estimate"]
    first_correct_char: int | None = Field(description="an offset in the reasoning text")
    wasted_tokens: int | None = Field(description="of reasoning, after the first right conclusion")
    exact: bool = Field(description="replayed against a puzzle's rules, not read by heuristics")
    steps: int
    depth: int
    branches: int
    backtracks: int
    reflections: int
    ahas: int
    flags: list[str]


class Point(BaseModel):
    label: str
    accuracy: float
    tokens: float


class Cap(BaseModel):
    """Chosen on half of the problems. Every figure here is from the other half."""

    tokens: int
    problems: int
    saved_share: float
    accuracy_change: float
    accuracy_change_ci: Interval
    command: str = Field(description="confirms it on the model itself")


class Findings(BaseModel):
    name: str
    traces: int
    problems: int
    broken: list[str] = Field(description="each line that could not be used, and why")
    tokens: int
    token_sources: dict[str, int] = Field(description="traces, by where their count came from")
    accuracy: float | None = None
    accuracy_ci: Interval | None = None
    truncated: float
    wasted_share: float | None = Field(default=None, description="an oracle's figure")
    flags: dict[str, float] = Field(description="the share of traces with each flag")
    shape: dict[str, float] = Field(description="means of the rows' tree figures")
    pass_at_k: dict[int, float] = {}
    cons_at_k: dict[int, float] = {}
    shortest_of_k: dict[int, float] = {}
    by_length: list[Point] = Field(default=[], description="each problem's shorter and longer samples")
    by_difficulty: list[Point] = []
    budget: list[Point] = Field(default=[], description="a trace over the cap counts as unanswered")
    cap: Cap | None = None
    money: dict[str, float] = Field(default={}, description="spent, and what a cap and an oracle would save")
    unknown: list[str] = Field(default=[], description="what this log cannot show, and why")


class Audit(Findings):
    """The figures at the top level pool all the files."""

    files: list[Findings]
    comparisons: list[Comparison] = Field(description="each later file against the first")
    report: str
    exported: dict[str, int] = Field(description="rows, by the path written")
    rows: list[AuditRow]
