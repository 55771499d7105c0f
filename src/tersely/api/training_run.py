"""Find or make a training run's folder, and run its recipe there. This module imports torch."""

import glob
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from tersely.api.inputs import file_stamps, seen_problems, task_stamps
from tersely.api.options import digest
from tersely.api.recipe_files import load_recipe, stored_recipe
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.core.results import RUN_FORMAT, Summary
from tersely.data.runs import RECORDED, Run
from tersely.data.tables.sources import Source
from tersely.models.metadata import ModelMetadata
from tersely.models.sources import locate, weights_stamp
from tersely.report.report import conclude
from tersely.tasks import Task
from tersely.training.allocator import allocator_settings
from tersely.training.datasets import load_datasets
from tersely.training.distributed import Distributed
from tersely.training.model_loader import ModelLoader
from tersely.training.pipeline import Pipeline
from tersely.training.recipe import Recipe


def run_training(
    recipe: str,
    overrides: Mapping[str, Any],
    fields: Mapping[str, str],
    tables: Mapping[str, Source],
    out: str | Path | None,
    trust_remote_code: bool,
) -> Summary:
    plan, rules = load_recipe(recipe, overrides, trust_remote_code)
    stem = Path("runs", Path(recipe).stem)
    chosen = Path(out) if out else _older_folder(stem, plan) if overrides else stem
    older = chosen is not None and Run(chosen).format < RUN_FORMAT
    named = older or (plan.model is not None and ModelMetadata.stored(plan.model).splits_by_name(rules))
    with allocator_settings():
        datasets = load_datasets(plan, rules, fields, named, tables)
    if plan.model and not older:
        datasets = datasets.after(rules, seen_problems(plan.model, fields))
    recorded: dict[str, Any] = {"fingerprint": digest(datasets.content(rules))}
    recorded |= {} if older else {"inputs": recipe_stamps(plan, rules)}
    own = digest(plan.model_dump(mode="json", exclude_none=True) | recorded)
    run = Run(chosen or Path(f"{stem}-{own[:6]}"))
    settings = (_as_stored(run, plan) or plan.model_dump(exclude_none=True)) | recorded
    run.refuse_if_taken("train", settings)
    if older and plan.model:
        note(f"note: {run.path} is from before version 0.5, so its starting model cannot be checked")

    with Distributed.joined() as distributed:
        finished = distributed.on_main(lambda: run.finished)
        loader = ModelLoader(plan, rules, run, trust_remote_code, named)
        pipeline = None if finished else Pipeline(loader, datasets, distributed)
        with Run.claim(run.path, "train", settings) if distributed.is_main else nullcontext():
            if pipeline and not distributed.on_main(lambda: run.finished):
                note(f"training in {run.path}, on {len(datasets.splits['train']):,} problems")
                summary = pipeline.train()
                distributed.on_main(lambda: run.finish(summary))
            else:
                note(f"{run.path} is already finished")
            return distributed.on_main(lambda: conclude(run))


def _as_stored(run: Run, plan: Recipe) -> dict[str, Any] | None:
    """The recipe as the folder spells it, if it means the same: a stored one lacks keys added since."""
    with suppress(InputError):
        if Recipe.read(stored_recipe(config := run.config()), "").model_dump() == plan.model_dump():
            return {key: value for key, value in config.items() if key not in RECORDED}
    return None


def _older_folder(stem: Path, plan: Recipe) -> Path | None:
    """An unfinished run of this recipe in an older format, whose name has another hash."""
    runs = map(Run, sorted(stem.parent.glob(f"{glob.escape(stem.name)}-??????")))
    unfinished = (run for run in runs if run.format < RUN_FORMAT and not run.finished)
    return next((run.path for run in unfinished if _as_stored(run, plan)), None)


def recipe_stamps(recipe: Recipe, task: Task) -> dict[str, str]:
    stages = [stage.model_dump() for stage in recipe.stages.values()]
    models = [recipe.model, *(stage.get("teacher") for stage in stages)]
    for scorers in filter(None, (stage.get("feedback") for stage in stages)):
        parts = [scorers] if Path(scorers).exists() else scorers.split("+")
        models += [locate(part, scorer=True) for part in parts if "/" in part or Path(part).exists()]
    stamps = {model: weights_stamp(model) for model in filter(None, dict.fromkeys(models))}
    named = {"the starting model" if name == recipe.model else name: own for name, own in stamps.items()}
    return named | task_stamps([task]) | file_stamps(stage.get("reward") for stage in stages)
