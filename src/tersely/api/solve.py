"""`tersely solve`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tersely.api.options import ModelSource, Server, usual_strategy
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
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    top_k: int | None = None,
    system: str | None = None,
    thinking: str | None = None,
    template_fields: Mapping[str, Any] | None = None,
    request_fields: Mapping[str, Any] | None = None,
    seed: int = 0,
    served_model: str | None = None,
    key_env: str | None = None,
    concurrency: int = Server().concurrency,
    trust_remote_code: bool = False,
) -> Solution:
    """Have a model solve one problem, and check what it wrote if the task has rules."""
    chosen = load_strategy(strategy := strategy or usual_strategy(model), budget)
    source = ModelSource(
        model,
        task,
        trust_remote_code,
        Server(served_model, key_env, concurrency),
        top_p=top_p,
        top_k=top_k,
        system=system,
        thinking=thinking,
        template_fields=template_fields,
        request_fields=request_fields,
    )
    rules = source.task or (source.require_task() if "->" in problem else load_task(DEFAULT_TASK))
    rows = [Row(rules, rules.read_problem(problem))]
    decoding = source.metadata.decoding(temperature, max_tokens)
    needs, sampler = {strategy: chosen.prepare([rules], trust_remote_code)}, source.open(rows)
    (sample,) = wait_for(run_all({strategy: chosen}, needs, sampler, rows, decoding, seed))[strategy].samples
    return Solution(**sample.model_dump(exclude={"answer"}), answer=sample.extracted)
