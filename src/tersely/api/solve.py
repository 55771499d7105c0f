"""`tersely solve`."""

from pathlib import Path

from tersely.api.options import ModelSource
from tersely.data.rows import DEFAULT_TASK, Row
from tersely.records import Solution
from tersely.strategies import load_strategy
from tersely.tasks import load_task


def solve(
    model: str | Path,
    problem: str,
    *,
    task: str | None = None,
    strategy: str = "single",
    max_tokens: int | None = None,
    temperature: float | None = None,
    seed: int = 0,
    trust_remote_code: bool = False,
) -> Solution:
    """Have a model solve one problem, and check what it wrote if the task has rules."""
    source = ModelSource(model, task, trust_remote_code)
    rules = source.task or (source.require_task() if "->" in problem else load_task(DEFAULT_TASK))
    chosen = load_strategy(strategy)
    rows = [Row(rules, rules.read_problem(problem))]
    decoding = source.card.decoding(temperature, max_tokens)
    (sample,) = chosen.run(source.load_for(rows), rows, decoding, seed)
    return Solution(**sample.model_dump(exclude={"answer"}), answer=sample.extracted)
