from job import finish, job, timed
from tersely_common import load

from tersely.core.trajectory import Tokens
from tersely.inference.local import LocalSampler
from tersely.models.cpu.model import NARROW
from tersely.tasks import load_task
from tersely.training.allocator import allocator_settings
from tersely.training.context import StageContext
from tersely.training.gradients import sft_loss
from tersely.training.optimizer import Optimizer, OptimizerConfig

model = load(job.lora)
model.update_metadata(scratch=False)  # AdamW throughout, as TRL has it
context = StageContext("sft", LocalSampler(model, training=True), load_task("math"), [])
model.network.to(model.placement.device)
examples = [
    Tokens(prompt, ids, b"\1" * len(ids)) for prompt, ids in zip(job.prompts, job.responses, strict=True)
]
optimizer = Optimizer(OptimizerConfig(learning_rate=1e-6), context, 1000)


def epoch() -> None:
    for start in range(0, len(examples), job.batch):
        sft_loss(context, examples[start : start + job.batch])
        optimizer.step(0)


narrow = model.network.config.hidden_size < NARROW
sft_loss(context, examples[: job.batch] if narrow else [Tokens([1], [1] * 99, b"\1" * 99)])
model.network.zero_grad()  # that only loaded the kernels
with allocator_settings():
    finish(timed(epoch))
