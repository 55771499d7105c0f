"""`tersely solve`."""

from pathlib import Path

from tersely.api.options import ModelSource
from tersely.data.rows import Row
from tersely.records import Solution
from tersely.strategies import load_strategy


def solve(
    model: str | Path,
    problem: str,
    *,
    task: str | None = None,
    strategy: str = "single",
    max_tokens: int | None = None,
    temperature: float | None = None,
    seed: int = 0,
) -> Solution:
    """Have a model solve one `start -> goal` problem, and check what it wrote."""
    source = ModelSource(model, task)
    rules, chosen = source.require_task(), load_strategy(strategy)
    rows = [Row(rules, rules.read_problem(problem))]
    decoding = source.card.decoding(temperature, max_tokens)
    (sample,) = chosen.run(source.load_for(rows), rows, decoding, seed)
    return Solution(**sample.model_dump(exclude={"answer"}), answer=sample.extracted)
