"""The update loop that every stage shares, with its checkpoints."""

import pickle
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import torch

from tersely.data.atomic import atomic
from tersely.data.runs import Run
from tersely.errors import InputError
from tersely.models.local import LocalModel
from tersely.progress import note, progress
from tersely.records import Metrics
from tersely.training.optimizer import Updater
from tersely.training.recipe import Stage

CHECKPOINT_SECONDS = 20.0
CHECKPOINT_SHARE = 0.05  # of the running time, at most, goes on writing checkpoints
LOGGED_ROWS = 200  # a longer stage logs means over several updates
TOTALS = ("supervised_tokens", "sampled_tokens", "seconds")


class Learner(Protocol):
    updates: int

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        """Add the gradients of each of an update's optimizer steps in turn, and yield its metrics.

        They may depend only on the weights and `update`. That is why a checkpoint needs no random state.
        """


@dataclass
class History:
    done: int = 0
    rows: list[dict[str, Any]] = field(default_factory=list)
    pending: list[dict[str, float]] = field(default_factory=list)

    def log(self, stage: str) -> None:
        columns = defaultdict(list)
        for metrics in self.pending:
            for key, value in metrics.items():
                columns[key].append(value)
        merged = {key: sum(values) if key in TOTALS else fmean(values) for key, values in columns.items()}
        row = Metrics.model_validate({"stage": stage, "update": self.done, **merged})
        self.rows.append(row.model_dump(exclude_none=True))
        self.pending = []

    def status(self) -> str:
        latest = self.rows[-1] if self.rows else {}
        return "  ".join(f"{key} {latest[key]:.3f}" for key in ("accuracy", "steps", "loss") if key in latest)


def checkpoint_path(run: Run, name: str) -> Path:
    return run.path / "checkpoints" / f"{name}.pt"


def fit(run: Run, name: str, stage: Stage, model: LocalModel, learner: Learner, set_up: float) -> None:
    """Train `model`, going on from the stage's checkpoint if it has one. `set_up` is in seconds."""
    updater, path = Updater(model, stage, learner.updates), checkpoint_path(run, name)
    history = _restore(path, model, updater) if path.exists() else History()
    if history.done:
        note(f"{name}: resuming at update {history.done:,}")
    stride = -(-learner.updates // LOGGED_ROWS)
    next_save = time.monotonic() + CHECKPOINT_SECONDS
    with progress(name, learner.updates, history.done) as advance:
        for update in range(history.done, learner.updates):
            began = time.monotonic() - (0 if update else set_up)
            for metrics in learner.accumulate(update):
                updater.apply(update)
                history.pending.append(metrics)
            history.done += 1
            history.pending.append({"seconds": time.monotonic() - began})
            if history.done % stride == 0 or history.done == learner.updates:
                history.log(name)
            advance(1, history.status())
            if (now := time.monotonic()) >= next_save:
                state = {"weights": model.network.state_dict(), "optimizers": updater.state()}
                with atomic(path) as partial, partial.open("wb") as stream:
                    torch.save({**state, "history": asdict(history)}, stream)
                run.write_metrics(name, history.rows)
                next_save = now + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / CHECKPOINT_SHARE)
    run.write_metrics(name, history.rows)


def _restore(path: Path, model: LocalModel, updater: Updater) -> History:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        model.network.load_state_dict(saved["weights"])
        updater.restore(saved["optimizers"])
        return History(**saved["history"])
    except (OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError):
        raise InputError(f"the checkpoint {path} is damaged; delete it to redo that stage") from None
