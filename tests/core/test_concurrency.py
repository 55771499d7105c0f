import asyncio
import threading

import pytest

from tersely.core.concurrency import compute, wait_for


def test_the_waiting_thread_does_the_computing():
    assert wait_for(compute(threading.get_ident)) == threading.get_ident()
    assert asyncio.run(compute(threading.get_ident)) != threading.get_ident()


def test_an_error_in_it_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        wait_for(compute(divmod, 1, 0))


def test_ctrl_c_in_it_cancels_the_work_which_can_still_clean_up():
    cleaned = []

    def interrupt():
        raise KeyboardInterrupt

    async def work():
        try:
            await asyncio.wait([asyncio.create_task(compute(interrupt)), asyncio.Future()])
        finally:
            await compute(cleaned.append, True)

    with pytest.raises(KeyboardInterrupt):
        wait_for(work())
    assert cleaned == [True]
