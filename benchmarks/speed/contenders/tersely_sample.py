from job import WARM_UP, finish, job, timed
from tersely_common import load

from tersely.core.concurrency import together, wait_for
from tersely.core.decoding import NO_LIMIT
from tersely.inference.local import LocalSampler
from tersely.inference.sampler import Request, using
from tersely.inference.sequence import SequenceState
from tersely.tasks import load_task

model, task = load(), load_task(job.task)
model.renderer.stop_ids, model.context = set(), NO_LIMIT
sampler = LocalSampler(model, getattr(job, "backend", "local"))
shrunk, encode = {}, sampler.encode_prompt
sampler.encode_prompt = lambda chat: shrunk.get(chat) or encode(chat)
if not getattr(job, "drafts", True):
    SequenceState.propose = lambda sequence, spare: sequence.ids[-1:]


async def sample(lengths: list[int], prefill: str = "") -> None:
    requests = []
    for seed, (problem, length) in enumerate(zip(job.problems, lengths, strict=False)):
        request = Request.of(model.metadata, task, task.read_problem(problem), seed)
        if getattr(job, "shrink", 1) > 1:
            shrunk[request.chat] = job.prompts[seed]
        requests.append(request._replace(temperature=job.temperature, max_tokens=length, prefill=prefill))
    async with using(sampler, {}):  # so that no timing finds its prompts in the cache
        replies = await together(map(sampler.generate, requests))
    assert [reply.written for reply in replies] == lengths


wait_for(sample([2] * len(job.lengths[:WARM_UP])))
finish(timed(lambda: wait_for(sample(job.lengths, getattr(job, "prefill", "")))))
