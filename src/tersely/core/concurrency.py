"""Run coroutines from plain code, and heavy work from coroutines."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CRUNCHER = ThreadPoolExecutor(1, "tersely-compute")


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    """Its loop has a thread of its own, so this works in a notebook too. Ctrl-C cancels it."""
    begun: Future[asyncio.Task] = Future()

    async def main() -> Result:
        begun.set_result(task := asyncio.ensure_future(work))
        return await task

    with ThreadPoolExecutor(1, "tersely-loop") as thread:
        outcome = thread.submit(asyncio.run, main())
        try:
            return outcome.result()
        except BaseException:
            if not outcome.done():
                begun.result().get_loop().call_soon_threadsafe(begun.result().cancel)
            raise


async def compute(work: Callable[..., Result], *args: Any) -> Result:
    """All models take turns on one thread, since each of them uses every core."""
    return await asyncio.get_running_loop().run_in_executor(_CRUNCHER, work, *args)


async def together(calls: Iterable[Awaitable[Result]]) -> list[Result]:
    """Like `gather`, but the first failure cancels the rest."""
    tasks = list(map(asyncio.ensure_future, calls))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def in_turn(
    work: Callable[[Item], Awaitable[Result]], items: Sequence[Item], width: int
) -> list[Result]:
    """Like `together`, with at most `width` under way."""
    waiting, done = enumerate(items), dict[int, Result]()

    async def worker() -> None:
        for place, item in waiting:
            done[place] = await work(item)

    await together(worker() for _ in range(min(width, len(items))))
    return [done[place] for place in range(len(items))]
