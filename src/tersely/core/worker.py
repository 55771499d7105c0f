"""A helper process that answers one JSON line with another, and can be stopped at a time limit."""

import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from subprocess import PIPE
from typing import IO, Any


class WorkerDied(ChildProcessError):
    """A worker that had started did not survive a request."""


class Worker:
    """It starts on first use, and again after it has died. Threads take turns.

    The program writes one line once it is ready, so that its start does not count against a time limit.
    """

    def __init__(self, command: Sequence[str], log: IO[bytes] | int = subprocess.DEVNULL) -> None:
        self.command, self.log, self.turn = command, log, threading.Lock()
        self.process: subprocess.Popen[bytes] | None = None

    def ask(self, request: Any, seconds: float | None = None) -> Any:
        """Raises WorkerDied if it dies or runs out of time, and ChildProcessError if it cannot start."""
        with self.turn:
            try:
                return self._exchange(json.dumps(request).encode() + b"\n", seconds)
            except BaseException:  # after Ctrl-C too, or its late reply would answer the next request
                self.close()
                raise

    def close(self) -> None:
        if self.process:
            self.process = None
            self._stop()

    def _exchange(self, line: bytes, seconds: float | None) -> Any:
        if self.process and self.process.poll() is not None:  # no fault of this request's
            self.close()
        if starting := self.process is None:
            self.process, lifeline = _start(self.command, self.log)
            self._stop = weakref.finalize(self, _stop, self.process, lifeline)
        assert self.process and self.process.stdin and self.process.stdout
        if starting and not self.process.stdout.readline():
            raise ChildProcessError("it could not start")
        timer = threading.Timer(seconds or threading.TIMEOUT_MAX, self.process.kill)
        timer.start()
        try:
            with suppress(BrokenPipeError):
                self.process.stdin.write(line)
                self.process.stdin.flush()
            reply = self.process.stdout.readline()
        finally:
            timer.cancel()
        if not reply.endswith(b"\n"):
            raise WorkerDied("it ran out of time or memory")
        return json.loads(reply)


def _start(command: Sequence[str], log: IO[bytes] | int) -> tuple[subprocess.Popen[bytes], int]:
    """The process, and our end of a pipe. On Linux the kernel ends the process once that end is closed.

    So it dies with us even in the middle of one long computation. A parent-death signal would not do: that
    is sent when the thread that started the process ends.
    """
    theirs, ours = os.pipe()
    held = [theirs] if sys.platform == "linux" else []
    try:
        process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, pass_fds=held)
        if sys.platform == "linux":
            import fcntl

            fcntl.fcntl(theirs, fcntl.F_SETOWN, process.pid)
            fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)  # it is sent SIGIO, which is fatal
    except OSError:
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    return process, ours


def _stop(process: subprocess.Popen[bytes], lifeline: int) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
    os.close(lifeline)
