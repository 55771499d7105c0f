"""`tersely train`."""

import glob
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from tersely.api.inputs import recipe_stamps, seen_problems
from tersely.api.options import digest
from tersely.api.recipe_files import load_recipe, stored_recipe
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.core.results import RUN_FORMAT, Summary
from tersely.data.runs import RECORDED, Run
from tersely.data.tables.sources import STDIN, Source, address
from tersely.models.base import Card
from tersely.models.sources import require_torch
from tersely.report.report import conclude
from tersely.training.heap import recycling
from tersely.training.problems import gather_material
from tersely.training.recipe import Recipe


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
    plan, rules = load_recipe(str(recipe), overrides, trust_remote_code)
    require_torch()
    stem = Path("runs", Path(recipe).stem)
    chosen = Path(out) if out else _older_folder(stem, plan) if overrides else stem
    older = chosen is not None and Run(chosen).format < RUN_FORMAT
    named = older or (plan.model is not None and Card.stored(plan.model).splits_by_name(rules))
    with recycling():
        material = gather_material(plan, rules, fields or {}, named, tables)
    if plan.model and not older:
        material = material.after(rules, seen_problems(plan.model, fields or {}))
    recorded: dict[str, Any] = {"fingerprint": digest(material.content(rules))}
    recorded |= {} if older else {"inputs": recipe_stamps(plan, rules)}
    run = Run(
        chosen or Path(f"{stem}-{digest(plan.model_dump(mode='json', exclude_none=True) | recorded)[:6]}")
    )
    settings = (_as_stored(run, plan) or plan.model_dump(exclude_none=True)) | recorded
    run.refuse_if_taken("train", settings)
    if older and plan.model:
        note(f"note: {run.path} is from before version 0.5, so its starting model cannot be checked")

    from tersely.models.world import World  # these import torch
    from tersely.training.pipeline import Pipeline

    with World.joined() as world:
        finished = world.lead(lambda: run.finished)
        pipeline = None if finished else Pipeline(plan, rules, material, run, world, trust_remote_code)
        with Run.claim(run.path, "train", settings) if world.leads else nullcontext():
            if pipeline and not world.lead(lambda: run.finished):
                note(f"training in {run.path}, on {len(material.splits['train']):,} problems")
                summary = pipeline.run()
                world.lead(lambda: run.finish(summary))
            else:
                note(f"{run.path} is already finished")
            return world.lead(lambda: conclude(run))


def _as_stored(run: Run, plan: Recipe) -> dict[str, Any] | None:
    """The recipe as the folder spells it, if it means the same: a stored one lacks keys added since."""
    with suppress(InputError):
        if Recipe.read(stored_recipe(config := run.config()), "").model_dump() == plan.model_dump():
            return {key: value for key, value in config.items() if key not in RECORDED}
    return None


def _older_folder(stem: Path, plan: Recipe) -> Path | None:
    """An unfinished run of this recipe in an older format, whose name has another hash."""
    runs = map(Run, sorted(stem.parent.glob(f"{glob.escape(stem.name)}-??????")))
    return next(
        (r.path for r in runs if r.format < RUN_FORMAT and not r.finished and _as_stored(r, plan)), None
    )
