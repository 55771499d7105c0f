"""Run coroutines from plain code, and heavy work from coroutines."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from queue import SimpleQueue
from threading import RLock
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_OWN_THREAD = ThreadPoolExecutor(1, "tersely-compute")  # for a loop that `wait_for` did not start
_SUBMIT: ContextVar[Callable[[Callable[[], None]], Any]] = ContextVar("submit", default=_OWN_THREAD.submit)
_TURN = RLock()  # models take turns, since each of them uses every core


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    """Its loop has a thread of its own, so this works in a notebook too. Ctrl-C cancels it.

    The caller's thread does the computing: with a second team of threads, OpenMP sleeps between kernels.
    """
    begun, jobs = Future[asyncio.Task](), SimpleQueue[Any]()

    async def main() -> Result:
        _SUBMIT.set(jobs.put)
        begun.set_result(task := asyncio.ensure_future(work))
        return await task

    with ThreadPoolExecutor(1, "tersely-loop") as thread:
        (outcome := thread.submit(asyncio.run, main())).add_done_callback(lambda _: jobs.put(None))
        try:
            while job := jobs.get():
                job()
        except BaseException:
            if not outcome.done():
                begun.result().get_loop().call_soon_threadsafe(begun.result().cancel)
                while job := jobs.get():
                    job()
            raise
        return outcome.result()


async def compute(work: Callable[..., Result], *args: Any) -> Result:
    def job() -> None:
        try:
            with _TURN:
                if done.set_running_or_notify_cancel():
                    done.set_result(work(*args))
        except Exception as error:
            done.set_exception(error)
        finally:
            if not done.done():  # Ctrl-C
                done.set_exception(asyncio.CancelledError())

    done = Future[Result]()
    _SUBMIT.get()(job)
    return await asyncio.wrap_future(done)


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
