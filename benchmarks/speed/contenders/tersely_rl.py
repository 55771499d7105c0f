import itertools
from pathlib import Path

from job import finish, job, timed
from tersely_common import load

from tersely.inference.local import LocalSampler
from tersely.tasks import load_task
from tersely.training.allocator import allocator_settings
from tersely.training.context import StageContext
from tersely.training.methods.rl import RlStage
from tersely.training.optimizer import Optimizer

model, task = load(lora=0), load_task(job.task)
model.update_metadata(max_tokens=job.tokens, scratch=False)  # AdamW, as TRL has it
model.renderer.stop_ids = set()
context = StageContext(
    "rl", LocalSampler(model, training=True), task, list(map(task.read_problem, job.problems))
)
model.network.to(model.placement.device)
stage = RlStage(
    kind="rl", batch=job.prompts, samples=4, kl=0.1, reward=f"{Path(__file__).parent}/noise.py:reward"
)
trainer, optimizer, updates = (
    stage.trainer(context),
    Optimizer(stage.optimizer, context, 1000),
    itertools.count(),
)


def update() -> None:
    for logs in trainer.train_step(next(updates)):
        assert logs["signal"] == 1 and logs["sampled_tokens"] == 4 * job.prompts * job.tokens
        optimizer.step(0)


trainer.stage = stage.model_copy(update={"max_tokens": 8})  # loads the kernels, and leaves no state behind
next(trainer.train_step(0))
model.network.zero_grad()
trainer.stage = stage
with allocator_settings():
    finish(timed(update))
