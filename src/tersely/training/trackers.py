"""Send metrics to TensorBoard or Weights & Biases, besides the run folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any, Literal

from tersely.core.errors import InputError
from tersely.data.runs import Run

Tracker = Literal["tensorboard", "wandb"]
Track = Callable[[dict[str, Any]], None]  # takes a row of metrics.jsonl


def require_trackers(names: Sequence[Tracker]) -> None:
    for name in names:
        if not find_spec(name):
            raise InputError(f"the recipe logs to {name}, which is not installed; run: pip install {name}")


@contextmanager
def tracking(names: Sequence[Tracker], run: Run) -> Iterator[Track]:
    with ExitStack() as stack:
        board = remote = None
        if "tensorboard" in names:
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(SummaryWriter(str(run.path / "tensorboard")))
        if "wandb" in names:
            import wandb

            try:
                opened = wandb.init(project="tersely", name=run.path.name, dir=run.path, config=run.config())
            except wandb.Error as error:
                raise InputError(f"cannot log to W&B ({error}); log in, or set WANDB_MODE=offline") from None
            remote = stack.enter_context(opened)

        def track(row: dict[str, Any]) -> None:
            figures = {f"{row['stage']}/{key}": value for key, value in row.items() if key != "stage"}
            for key, value in figures.items() if board else ():
                board.add_scalar(key, value, row["update"])  # type: ignore[union-attr]
            if remote:
                remote.log(figures)

        yield track
