from job import finish, job, timed

from tersely.models.local import LocalModel
from tersely.training.course import Example
from tersely.training.gradients import NARROW
from tersely.training.heap import recycling
from tersely.training.optimizer import Updater
from tersely.training.recipe import SftStage
from tersely.training.sft import imitate

model = LocalModel.load(job.model, trainable=True)
model.card = model.card.model_copy(update={"scratch": False})  # AdamW throughout, as TRL has it
examples = [Example(prompt, ids, []) for prompt, ids in zip(job.prompts, job.responses, strict=True)]
updater = Updater(model, SftStage(kind="sft", learning_rate=1e-6), 1000)


def epoch() -> None:
    for start in range(0, len(examples), job.batch):
        imitate(model, examples[start : start + job.batch])
        updater.apply(0)


imitate(
    model,
    examples[: job.batch] if model.network.config.hidden_size < NARROW else [Example([1], [1] * 99, [])],
)
model.network.zero_grad()  # that only loaded the kernels
with recycling():
    finish(timed(epoch))
