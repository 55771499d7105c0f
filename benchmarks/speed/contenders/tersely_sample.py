from job import WARM_UP, finish, job, timed
from tersely_common import load

from tersely.core.concurrency import together, wait_for
from tersely.inference.local import LocalSampler
from tersely.inference.sampler import Request, using
from tersely.inference.sequence import SequenceState
from tersely.tasks import load_task

model, task = load(), load_task(job.task)
model.renderer.stop_ids = set()
sampler = LocalSampler(model, getattr(job, "backend", "local"))
if not getattr(job, "drafts", True):
    SequenceState.propose = lambda sequence, spare: sequence.ids[-1:]


async def sample(lengths: list[int]) -> None:
    requests = []
    for seed, (problem, length) in enumerate(zip(job.problems, lengths, strict=False)):
        request = Request.of(model.metadata, task, task.read_problem(problem), seed)
        requests.append(request._replace(temperature=job.temperature, max_tokens=length))
    async with using(sampler, {}):  # so that no timing finds its prompts in the cache
        replies = await together(map(sampler.generate, requests))
    assert [reply.written for reply in replies] == lengths


wait_for(sample([2] * len(job.lengths[:WARM_UP])))
finish(timed(lambda: wait_for(sample(job.lengths))))
