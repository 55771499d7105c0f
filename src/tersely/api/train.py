"""`tersely train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from tersely.api.options import PromptOptions, require_known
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
    out: str | Path | None = None,
    **options: Unpack[PromptOptions],
) -> Summary:
    """Run a recipe: traces, SFT, RL, evaluation and report. Calling it again resumes.

    `set` maps dotted recipe keys to values, as in `{"stages.aot-o3.alpha": 0.01}`.
    """
    sources = {key: source for key, source in (("data", data), ("test", test)) if source is not None}
    tables = {key: source for key, source in sources.items() if address(source) is None}
    require_known(options, PromptOptions)
    trust_remote_code, temperature = options.pop("trust_remote_code", False), options.pop("temperature", None)
    template = {f"template_fields.{k}": v for k, v in (options.pop("template_fields", None) or {}).items()}
    shortcuts: dict[str, Any] = {"model": model and str(model), "seed": seed, **options, **template}
    shortcuts |= {key: address(source) or STDIN for key, source in sources.items()}  # a table has no name
    shortcuts["temperatures"] = None if temperature is None else [temperature]
    overrides = {**({"task": task} if task else {}), **(set or {})}
    overrides |= {key: value for key, value in shortcuts.items() if value is not None}
    require_torch()
    from tersely.api.training_run import run_training

    return run_training(str(recipe), overrides, fields or {}, tables, out, trust_remote_code)
