"""The training loop that every stage shares, with its checkpoints and its checks on validation."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from tersely.core.progress import note, progress
from tersely.core.results import RUN_FORMAT, Metrics, Rollout
from tersely.data.runs import TOTALS, Run
from tersely.training.checkpoints import Checkpoints
from tersely.training.optimizer import Optimizer
from tersely.training.selection import Check, choose, due, trades_accuracy
from tersely.training.stage import Logs, Trainer
from tersely.training.trackers import Track

CHECKPOINT_SECONDS = 20.0
CHECKPOINT_SHARE = 0.05  # of the running time, at most, goes on writing checkpoints
LOGGED_ROWS = 200  # a longer stage logs means over several updates
LOGGED_GROUPS, LOGGED_ROLLOUTS = 20, 4  # in a stage, and in each of those groups


@dataclass
class History:
    done: int = 0
    rows: list[dict[str, Any]] = field(default_factory=list)
    pending: list[Logs] = field(default_factory=list)
    checks: list[tuple] = field(default_factory=list)  # each a Check's fields
    rollouts: list[dict[str, Any]] = field(default_factory=list)

    def close_row(self, stage: str) -> dict[str, Any]:
        columns = defaultdict(list)
        for logs in self.pending:
            for key, value in logs.items():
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


class TrainLoop:
    """Trains one stage's model, going on from its checkpoint if it has one."""

    def __init__(
        self, run: Run, trainer: Trainer, validate: Callable[[int, int], Check], track: Track
    ) -> None:
        """`validate` measures the model as it stands after that many updates, in that round."""
        self.run, self.trainer, self.validate, self.track = run, trainer, validate, track
        self.stage, self.name = trainer.stage, trainer.context.name
        self.distributed = trainer.context.distributed
        self.optimizer = Optimizer(self.stage.optimizer, trainer.context, trainer.updates, trainer.critic)
        self.checkpoints, self.history = Checkpoints(run, self.name, self.optimizer), History()

    def train(self, began: float) -> int:
        """Leaves the model in its chosen state, and returns that state's update. The stage `began` then."""
        updates, began = self.trainer.updates, self._start(began)
        history, next_save = self.history, time.monotonic() + CHECKPOINT_SECONDS
        with progress(self.name, updates, history.done) as advance:
            while history.done < updates and not self._trades_accuracy():
                for logs in self.trainer.train_step(history.done):
                    history.pending.append(logs | self.optimizer.step(history.done))
                history.done += 1
                self._log(self._check(), began)
                advance(1, history.status())
                if self.distributed.gather((now := time.monotonic()) >= next_save)[0]:
                    self.checkpoints.save(history.done, asdict(history))
                    self._write_logs()
                    next_save = now + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / CHECKPOINT_SHARE)
                began = time.monotonic()
        chosen = self._hand_back() if history.checks else history.done
        self._write_logs()
        return chosen

    def _start(self, began: float) -> float:
        """Returns when the first update's time starts. A new stage's includes setting it up."""
        if saved := self.checkpoints.restore():
            self.history = History(**saved)
            if self.run.format < RUN_FORMAT and self.history.checks:  # they had another grader
                self.history.checks = [self._check_again(update, 0) for update, *_ in self.history.checks]
                self.checkpoints.restore()
            note(f"{self.name}: resuming at update {self.history.done:,}")
        elif self._check():
            self._log(True, began)
        else:
            return began
        return time.monotonic()

    def _log(self, checked: bool, began: float) -> None:
        history, updates, context = self.history, self.trainer.updates, self.trainer.context
        history.pending.append({"seconds": time.monotonic() - began})
        if checked or history.done % -(-updates // LOGGED_ROWS) == 0 or history.done == updates:
            self.track(history.close_row(self.name))
        if history.done == 1 or due(history.done, updates, LOGGED_GROUPS):
            for episode, score in context.shown[:LOGGED_ROLLOUTS]:
                rollout = Rollout(
                    update=history.done,
                    problem=context.task.write_problem(episode.problem),
                    answer=context.task.gold(episode.problem),
                    response=context.model.renderer.decode(episode.tokens.ids),
                    status=episode.verdict.status,
                    tokens=episode.length,
                    score=score if math.isfinite(score) else None,
                )
                history.rollouts.append(rollout.model_dump(mode="json"))

    def _write_logs(self) -> None:
        if self.distributed.is_main:
            self.run.write_logs(self.name, self.history.rows, self.history.rollouts)

    def _check(self) -> bool:
        history = self.history
        if not due(history.done, self.trainer.updates, self.stage.checks or 0):
            return False
        history.checks.append(check := self.validate(history.done, 0))
        self.checkpoints.save_check(history.done)
        history.pending.append({"validation_accuracy": check.accuracy, "validation_length": check.length})
        note(f"{self.name} at {check.update:,}: validation {check.accuracy:.1%}, length {check.length:.1f}")
        return True

    def _check_again(self, update: int, round: int) -> Check:
        self.checkpoints.restore_check(update)
        return self.validate(update, round)

    def _trades_accuracy(self) -> bool:
        if traded := trades_accuracy([Check(*each) for each in self.history.checks], self.stage.tolerance):
            note(f"{self.name}: stopping, as accuracy is being traded away; lower the learning rate or alpha")
        return traded

    def _hand_back(self) -> int:
        checks = [Check(*each) for each in self.history.checks]
        chosen = choose(checks, self.stage.tolerance, lambda *which: self._check_again(*which).correct).update
        self.checkpoints.restore_check(chosen)
        kept = f"the model of update {chosen:,}" if chosen else "the starting model, as nothing did better"
        note(f"{self.name}: keeping {kept}")
        self.history.rows[-1]["kept"] = chosen
        return chosen
