"""`tersely train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tersely.core.results import Summary
from tersely.data.tables.sources import STDIN, Source, address
from tersely.models.sources import require_torch


def train(
    recipe: str | Path = "quickstart",
    *,
    model: str | Path | None = None,
    data: Source | None = None,
    test: Source | None = None,
    task: str | None = None,
    set: Mapping[str, Any] | None = None,
    fields: Mapping[str, str] | None = None,
    seed: int | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    top_p: float | None = None,
    top_k: int | None = None,
    system: str | None = None,
    thinking: str | None = None,
    template_fields: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> Summary:
    """Run a recipe: traces, SFT, RL, evaluation and report. Calling it again resumes.

    `set` maps dotted recipe keys to values, as in `{"stages.aot-o3.alpha": 0.01}`.
    """
    sources = {key: source for key, source in (("data", data), ("test", test)) if source is not None}
    tables = {key: source for key, source in sources.items() if address(source) is None}
    shortcuts = {
        "model": model and str(model),
        **{key: address(source) or STDIN for key, source in sources.items()},  # neither can be named again
        "seed": seed,
        "temperatures": None if temperature is None else [temperature],
        "max_tokens": max_tokens,
        "top_p": top_p,
        "top_k": top_k,
        "system": system,
        "thinking": thinking,
        **{f"template_fields.{key}": value for key, value in (template_fields or {}).items()},
    }
    overrides = {**({"task": task} if task else {}), **(set or {})}
    overrides |= {key: value for key, value in shortcuts.items() if value is not None}
    require_torch()
    from tersely.api.training_run import run_training

    return run_training(str(recipe), overrides, fields or {}, tables, out, trust_remote_code)
