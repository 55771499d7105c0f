"""Progress on stderr: a live bar on a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_EVERY_SECONDS = 20

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(message: str) -> None:
    console.print(message)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(count=1, status="")`, to be called as the work gets done."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("ETA"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    )
    job = bar.add_task(label, total=total, completed=done, status="")
    logged = time.monotonic()

    def advance(count: int = 1, status: str = "") -> None:
        nonlocal logged
        bar.update(job, advance=count, status=status)
        if not console.is_terminal and time.monotonic() - logged > LOG_EVERY_SECONDS:
            logged, state = time.monotonic(), bar.tasks[0]
            eta = "unknown" if state.time_remaining is None else timedelta(seconds=state.time_remaining)
            note(f"{label}: {state.completed:.0f}/{total}, ETA {eta} {status}".rstrip())

    if console.is_terminal:
        bar.start()
    try:
        yield advance
    finally:
        if console.is_terminal:
            bar.stop()
