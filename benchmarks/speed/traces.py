"""A model's own responses, as `tersely eval --out` stores them."""

import json
from pathlib import Path

from tersely.models.local import LocalModel
from tersely.tasks import load_task

HELP = "a JSONL file of this model's own maths responses, each a `problem` and a `response`"


def read_traces(model: LocalModel, path: str) -> list[tuple[str, list[int], list[int]]]:
    """Each one's problem, its prompt's ids and its response's."""
    task, renderer, traces = load_task("math"), model.renderer, []
    for row in map(json.loads, Path(path).read_text(encoding="utf-8").splitlines()):
        prompt = model.encode_prompt(model.metadata.chat(task, task.read_problem(row["problem"])))
        ids = renderer.encode(renderer.continuation(prompt, row["response"]))
        traces.append((row["problem"], prompt, [*ids, renderer.end_id]))
    return traces
