"""ChatRequest for the answer every so often, and stop thinking once it has stayed the same."""

from dataclasses import replace

from pydantic import Field

from tersely.core.decoding import MAX_TOKENS, NO_LIMIT
from tersely.core.thinking import thinking_end
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.strategies.cap import Forcing
from tersely.tasks.votes import Poll


class EarlyExit(Forcing):
    name = "early-exit"
    uses = ("continuing", "language")

    every: int = Field(128, ge=1, le=MAX_TOKENS)
    agree: int = Field(3, ge=2, le=100)

    async def solve(self, context: SolverContext) -> Trajectory:
        text, used, poll = "", 0, Poll(context.task, context.problem)
        while True:
            before, answering = context.tokens, thinking_end(text) is not None
            stretch = min(NO_LIMIT if answering else self.every, self.allowance(context, used))
            request = context.request(prefill=text, max_tokens=stretch)
            if (candidate := await context.stream(request)).finished:
                return candidate
            text, used = candidate.response, used + context.tokens - before
            if thinking_end(text) is not None and self.allowance(context, used):
                continue
            probe = self.forced(context, request, text)._replace(temperature=0)
            context.best = replace(await context.generate(probe, aside=True), finish_reason="stop")
            poll.add(context.best.response)
            latest = list(range(len(poll.weights)))[-self.agree :]
            agreed = any(voters[-self.agree :] == latest for voters in poll.camps.values())
            settled = len(latest) == self.agree and agreed
            if settled or not self.allowance(context, used):
                return context.best
