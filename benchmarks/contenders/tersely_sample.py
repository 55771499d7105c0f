import os

from job import finish, job, timed

from tersely.models.local import LocalModel
from tersely.tasks import load_task

model, task = LocalModel.load(job.model), load_task(job.task)
model.stop_ids = set()


def sample(lengths: list[int]) -> None:
    requests = []
    for seed, (problem, length) in enumerate(zip(job.problems, lengths, strict=True)):
        request = model.card.request(task, task.read_problem(problem), seed)
        requests.append(request._replace(max_tokens=length, drafter=request.drafter if job.drafts else None))
    rollouts = model.generate(requests, model.card.decoding(job.temperature))
    assert [len(rollout.ids) for rollout in rollouts] == lengths


if hasattr(job, "compiled"):
    os.environ["TERSELY_COMPILE"] = "1"
    sample(job.lengths)
sample([2] * len(job.lengths))
finish(timed(lambda: sample(job.lengths)))
