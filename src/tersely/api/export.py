"""`tersely export`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tersely.api.options import within
from tersely.core.config import unknown
from tersely.core.decoding import MAX_TOKENS
from tersely.core.errors import InputError
from tersely.core.records import Problem
from tersely.core.trajectory import as_messages
from tersely.data import Source
from tersely.data.atomic import atomic
from tersely.data.rows import DEFAULT_TASK
from tersely.data.splits import SplitSizes, split_problems
from tersely.data.tables import write_records
from tersely.models.metadata import ModelMetadata
from tersely.tasks import Task, load_task

DRAWN = SplitSizes(train=10_000, validation=500, test=500)
WHOLE = SplitSizes(train=10**7, validation=10**6, test=10**6)
FUNCTIONS = {"trl": "reward", "verl": "compute_score"}
REWARD_FILE = '''"""The reward for {target}. Keep max_tokens equal to the trainer's limit on a response."""

from tersely.training.exported import Scorer

{name} = Scorer({task!r}, max_tokens={limit}).{target}
'''


def export(
    target: str,
    *,
    out: str | Path,
    task: str | None = None,
    data: Source | None = None,
    fields: Mapping[str, str] | None = None,
    max_tokens: int = 1024,
) -> Path:
    """Write a task's three splits and its reward to a new folder, for `trl` or `verl` to train on."""
    if target not in FUNCTIONS:
        raise InputError(unknown("trainer", target, FUNCTIONS))
    within("max_tokens", max_tokens, MAX_TOKENS)
    if (out := Path(out)).exists():
        raise InputError(f"{out} already exists; delete it, or choose another --out")
    rules = load_task(task or DEFAULT_TASK, trusted=True)
    splits = split_problems(rules, data, DRAWN if data is None else WHOLE, fields or {}, exact=False)
    with atomic(out) as folder:
        for split, problems in splits.items():
            records = [_record(target, rules, problem, index) for index, problem in enumerate(problems)]
            write_records(folder / f"{split}.parquet", records)
        source = REWARD_FILE.format(target=target, name=FUNCTIONS[target], task=rules.spec, limit=max_tokens)
        (folder / "reward.py").write_text(source, encoding="utf-8")
    return out


def _record(target: str, task: Task, problem: Problem, index: int) -> dict[str, Any]:
    prompt = as_messages(ModelMetadata().chat(task, problem))
    text, answer = task.write_problem(problem), task.gold(problem) or ""
    if target == "trl":
        return {"prompt": prompt, "problem": text, "answer": answer}
    return {
        "data_source": f"tersely/{task.name}",
        "prompt": prompt,
        "reward_model": {"style": "rule", "ground_truth": answer},
        "extra_info": {"index": index, "problem": text},
    }
