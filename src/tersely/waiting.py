"""Run coroutines from plain code, and heavy work from coroutines."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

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
