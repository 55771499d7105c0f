from job import finish, job, timed

from tersely.core.concurrency import together, wait_for
from tersely.inference.local import LocalSampler
from tersely.inference.sampler import Request, using
from tersely.models.local import LocalModel
from tersely.tasks import load_task

model, task = LocalModel.load(job.model), load_task(job.task)
model.renderer.stop_ids = set()
sampler = LocalSampler(model, getattr(job, "backend", "local"))


async def sample(lengths: list[int]) -> None:
    requests = []
    for seed, (problem, length) in enumerate(zip(job.problems, lengths, strict=True)):
        request = Request.of(model.metadata, task, task.read_problem(problem), seed)
        drafter = request.drafter if job.drafts else None
        requests.append(request._replace(temperature=job.temperature, max_tokens=length, drafter=drafter))
    async with using(sampler, {}):  # so that no timing finds its prompts in the cache
        replies = await together(map(sampler.generate, requests))
    assert [reply.written for reply in replies] == lengths


wait_for(sample([2] * len(job.lengths)))
finish(timed(lambda: wait_for(sample(job.lengths))))
