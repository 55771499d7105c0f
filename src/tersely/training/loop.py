"""The update loop that every stage shares, with its checkpoints and its checks on validation."""

import pickle
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from tersely.core.errors import InputError, Stopped
from tersely.core.progress import note, progress
from tersely.core.results import RUN_FORMAT, Metrics
from tersely.data.atomic import atomic
from tersely.data.runs import Run
from tersely.models.local import LocalModel
from tersely.training.optimizer import Updater
from tersely.training.recipe import Stage
from tersely.training.selection import Check, choose, due, trades_accuracy
from tersely.training.sharding import synchronise
from tersely.training.trackers import Log

CHECKPOINT_SECONDS = 20.0
CHECKPOINT_SHARE = 0.05  # of the running time, at most, goes on writing checkpoints
LOGGED_ROWS = 200  # a longer stage logs means over several updates
TOTALS = ("supervised_tokens", "sampled_tokens", "seconds")


class Learner:
    updates: int
    critic: torch.nn.Module | None = None  # a head that is trained beside the model

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        """Add the gradients of each of an update's optimizer steps in turn, and yield its metrics.

        They may depend only on the weights and `update`. That is why a checkpoint needs no random state.
        """
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write whatever belongs beside the model's weights."""


def in_steps(
    lessons: Sequence[Any], steps: int, teach: Callable[[Any], dict[str, float]], metrics: dict[str, float]
) -> Iterator[dict[str, float]]:
    """Share an update's lessons among its optimizer steps. The metrics go with the first."""
    for step in range(steps):
        yield ({} if step else metrics) | (teach(share) if (share := lessons[step::steps]) else {})


@dataclass
class History:
    done: int = 0
    rows: list[dict[str, Any]] = field(default_factory=list)
    pending: list[dict[str, float]] = field(default_factory=list)
    checks: list[tuple] = field(default_factory=list)  # each a Check's fields

    def log(self, stage: str) -> dict[str, Any]:
        columns = defaultdict(list)
        for metrics in self.pending:
            for key, value in metrics.items():
                columns[key].append(value)
        merged = {key: sum(values) if key in TOTALS else fmean(values) for key, values in columns.items()}
        row = Metrics.model_validate({"stage": stage, "update": self.done, **merged})
        self.rows.append(row.model_dump(exclude_none=True))
        self.pending = []
        return self.rows[-1]

    def status(self) -> str:
        latest = self.rows[-1] if self.rows else {}
        keys = ("accuracy", "steps" if "steps" in latest else "tokens", "loss")
        return "  ".join(f"{key} {latest[key]:.3f}" for key in keys if key in latest)


def remove_checkpoints(run: Run, name: str) -> None:
    for path in (run.path / "checkpoints").glob(f"{name}.*pt"):
        path.unlink()


@dataclass
class Fit:
    """Trains one stage's model, going on from its checkpoint if it has one."""

    run: Run
    name: str
    stage: Stage
    model: LocalModel
    learner: Learner
    validate: Callable[[int, int], Check]  # the model as it stands after that many updates, in that round
    log: Log

    def __call__(self, set_up: float) -> int:
        """Leaves the model in its chosen state, and returns that state's update. `set_up` is in seconds."""
        learner, world, history = self.learner, self.model.world, History()
        updater = Updater(self.model, self.stage, learner.updates, learner.critic)
        if self._path().exists():
            history = History(**self._restore(self._path(), updater)["history"])
            if self.run.format < RUN_FORMAT and history.checks:  # they had another grader
                history.checks = [tuple(self._check_again(update, 0)) for update, *_ in history.checks]
                self._restore(self._path())
            note(f"{self.name}: resuming at update {history.done:,}")
        elif self._check(history):
            self._record(history, set_up)
            set_up = 0
        stride, next_save = -(-learner.updates // LOGGED_ROWS), time.monotonic() + CHECKPOINT_SECONDS
        with progress(self.name, learner.updates, history.done) as advance:
            while history.done < learner.updates and not self._trades_accuracy(history):
                began = time.monotonic() - (0 if history.done else set_up)
                for metrics in learner.accumulate(history.done):
                    updater.apply(history.done)
                    history.pending.append(metrics)
                history.done += 1
                if self._check(history) or history.done % stride == 0 or history.done == learner.updates:
                    self._record(history, time.monotonic() - began)
                else:
                    history.pending.append({"seconds": time.monotonic() - began})
                advance(1, history.status())
                if world.gather((now := time.monotonic()) >= next_save)[0]:
                    self._save(self._path(), optimizers=updater.state(), history=asdict(history))
                    world.lead(lambda: self.run.write_metrics(self.name, history.rows))
                    next_save = now + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / CHECKPOINT_SHARE)
        chosen = self._hand_back(history)
        world.lead(lambda: self.run.write_metrics(self.name, history.rows))
        return chosen

    def _record(self, history: History, seconds: float) -> None:
        history.pending.append({"seconds": seconds})
        self.log(history.log(self.name))

    def _check(self, history: History) -> bool:
        if not due(history.done, self.learner.updates, self.stage.checks or 0):
            return False
        check = self.validate(history.done, 0)
        self._save(self._path(history.done))
        history.checks.append(tuple(check))
        history.pending.append({"validation_accuracy": check.accuracy, "validation_length": check.length})
        note(f"{self.name} at {check.update:,}: validation {check.accuracy:.1%}, length {check.length:.1f}")
        return True

    def _trades_accuracy(self, history: History) -> bool:
        if traded := trades_accuracy([Check(*each) for each in history.checks], self.stage.tolerance):
            note(f"{self.name}: stopping, as accuracy is being traded away; lower the learning rate or alpha")
        return traded

    def _hand_back(self, history: History) -> int:
        if not history.checks:
            return history.done
        checks = [Check(*each) for each in history.checks]
        chosen = choose(checks, self.stage.tolerance, lambda *which: self._check_again(*which).correct).update
        self._restore(self._path(chosen))
        kept = (
            f"the model of update {chosen:,}" if chosen else "the starting model, as nothing later did better"
        )
        note(f"{self.name}: keeping {kept}")
        history.rows[-1]["kept"] = chosen
        return chosen

    def _check_again(self, update: int, round: int) -> Check:
        self._restore(self._path(update))
        return self.validate(update, round)

    def _path(self, check: int | None = None) -> Path:
        return (
            self.run.path
            / "checkpoints"
            / (f"{self.name}.pt" if check is None else f"{self.name}.{check}.pt")
        )

    def _weights(self) -> dict[str, torch.Tensor]:
        weights = dict(self.model.network.named_parameters())
        weights |= self.learner.critic.named_parameters("critic") if self.learner.critic else ()
        return {name: weight.detach() for name, weight in weights.items() if weight.requires_grad}

    def _save(self, path: Path, **state: Any) -> None:
        if self.model.world.leads:
            with atomic(path) as partial, partial.open("wb") as stream:
                torch.save({"weights": self._weights(), **state}, stream)

    def _restore(self, path: Path, updater: Updater | None = None) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(path) as archive:
                if member := archive.testzip():  # PyTorch writes checksums, but does not check them
                    raise zipfile.BadZipFile(member)
            saved = torch.load(path, map_location="cpu", weights_only=True)
            for name, weight in self._weights().items():
                weight.copy_(saved["weights"][name])
            synchronise(self.model, from_policy=False)
            if updater:
                updater.restore(saved["optimizers"])
            return saved
        except (
            MemoryError,
            OSError,
            RuntimeError,
            EOFError,
            KeyError,
            pickle.UnpicklingError,
            zipfile.BadZipFile,
        ) as error:
            if isinstance(error, MemoryError) or "memory" in str(error).lower():
                raise Stopped(
                    f"memory ran out while reading {path}; keep it, free some, and repeat the command"
                ) from None
            raise InputError(
                f"the checkpoint {path} is damaged; delete {self._path()} to redo that stage"
            ) from None
