import itertools
from pathlib import Path

from job import finish, job, timed

from tersely.models.local import LocalModel
from tersely.tasks import load_task
from tersely.training.course import Course
from tersely.training.heap import recycling
from tersely.training.optimizer import Updater
from tersely.training.recipe import RlStage
from tersely.training.rl import RlLearner

model, task = LocalModel.load(job.model, trainable=True), load_task(job.task)
model.card = model.card.model_copy(
    update={"max_tokens": job.tokens, "scratch": False}
)  # AdamW, as TRL has it
model.stop_ids = set()
stage = RlStage(
    kind="rl", batch=job.prompts, samples=4, kl=0.1, reward=f"{Path(__file__).parent}/noise.py:reward"
)
learner = RlLearner(stage, Course(model, task, list(map(task.read_problem, job.problems)), ""))
updater, updates = Updater(model, stage, 1000), itertools.count()


def update() -> None:
    for metrics in learner.accumulate(next(updates)):
        assert metrics["signal"] == 1 and metrics["sampled_tokens"] == 4 * job.prompts * job.tokens
        updater.apply(0)


learner.stage = stage.model_copy(update={"max_tokens": 8})  # loads the kernels, and leaves no state behind
next(learner.accumulate(0))
model.network.zero_grad()
learner.stage = stage
with recycling():
    finish(timed(update))
