"""TRL's best settings for this machine, and a clock on its updates."""

import tempfile
import time
from typing import Any

from job import job
from transformers import TrainerCallback

folder = tempfile.TemporaryDirectory()
SETTINGS = {
    "output_dir": folder.name,
    "use_cpu": job.device == "cpu",
    "bf16": job.bf16,
    "activation_checkpointing": False,
    "model_init_kwargs": {"dtype": "float32"},
    "learning_rate": 1e-6,
    "save_strategy": "no",
    "logging_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
}


class Clock(TrainerCallback):
    """Leaves out loading and data preparation, as tersely's timings do."""

    def __init__(self) -> None:
        self.ticks: list[float] = []

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self.ticks = self.ticks or [time.perf_counter()]

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ticks.append(time.perf_counter())

    def timings(self) -> list[float]:
        ticks = self.ticks[:: (len(self.ticks) - 1) // job.repeats]
        return [ticks[index + 1] - ticks[index] for index in range(job.repeats)]
