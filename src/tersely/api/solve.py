"""`tersely solve`."""

from pathlib import Path
from typing import Unpack

from tersely.api.options import ModelOptions, ModelSource, usual_strategy
from tersely.core.concurrency import wait_for
from tersely.core.results import Solution
from tersely.data.rows import DEFAULT_TASK, Row
from tersely.evaluation.runner import run_all
from tersely.strategies import load_strategy
from tersely.tasks import load_task


def solve(
    model: str | Path,
    problem: str,
    *,
    task: str | None = None,
    strategy: str | None = None,
    budget: int | None = None,
    seed: int = 0,
    **options: Unpack[ModelOptions],
) -> Solution:
    """Have a model solve one problem, and check what it wrote if the task has rules."""
    chosen = load_strategy(strategy := strategy or usual_strategy(model), budget)
    source = ModelSource(model, task, options)
    rules = source.task or (source.require_task() if "->" in problem else load_task(DEFAULT_TASK))
    rows = [Row(rules, rules.read_problem(problem))]
    decoding = source.metadata.decoding()
    needs, sampler = {strategy: chosen.prepare([rules], source.trust_remote_code)}, source.open(rows)
    (sample,) = wait_for(run_all({strategy: chosen}, needs, sampler, rows, decoding, seed))[strategy].samples
    return Solution(**sample.model_dump(exclude={"answer"}), answer=sample.extracted, dtype=source.dtype)
