"""Play environments to their end, for training and for strategies alike."""

from collections.abc import Awaitable, Callable, Sequence

from tersely.core.concurrency import together
from tersely.core.trajectory import Trajectory
from tersely.inference.sampler import Request
from tersely.tasks.envs import Env


async def play(
    envs: Sequence[Env],
    requests: Sequence[Request],
    generate: Callable[[Sequence[Request]], Awaitable[list[Trajectory]]],
) -> list[Trajectory]:
    """Each whole trajectory. All take their turns together, so no batch depends on how long a step took."""
    waiting = {env: request._replace(chat=env.reset()) for env, request in zip(envs, requests, strict=True)}
    trajectories: dict[Env, Trajectory] = {}
    while waiting:
        turn = [request._replace(stop_callback=env.stop_callback()) for env, request in waiting.items()]
        replies = await generate(turn)
        trajectories |= zip(waiting, replies, strict=True)
        observations = await together(env.step(trajectories[env]) for env in waiting)
        told = ((env, text) for env, text in zip(waiting, observations, strict=True) if text is not None)
        waiting = {env: waiting[env].followed(trajectories[env], text) for env, text in told}
    return [trajectories[env] for env in envs]
