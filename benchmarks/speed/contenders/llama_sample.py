import http.client
import json
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from os.path import commonprefix
from pathlib import Path
from typing import Any

from job import WARM_UP, finish, job, timed
from to_gguf import converted

WORTH_SHARING = 16  # tokens

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]


def call(path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return json.load(connection.getresponse())


def complete(prompt: list[int], length: int) -> None:
    samplers = ["temperature", *["top_p"] * (job.top_p < 1)]
    settings = {"temperature": job.temperature, "top_p": job.top_p, "samplers": samplers, "ignore_eos": True}
    reply = call("/completion", {"prompt": prompt, "n_predict": length, **settings})
    assert reply["tokens_predicted"] == length, reply


def forget() -> None:
    """So that no timing finds its prompts in the cache."""
    for slot in range(slots):
        assert "n_erased" in call(f"/slots/{slot}?action=erase", {"id_slot": slot})


def sample() -> None:
    """The server reads a shared beginning again for each slot, unless it is copied there from a saved one."""
    if slots > 1 and len(shared) >= WORTH_SHARING:
        call("/completion", {"prompt": shared, "n_predict": 1, "id_slot": 0})
        call("/slots/0?action=save", {"filename": "shared"})
        for slot in range(1, slots):
            assert call(f"/slots/{slot}?action=restore", {"filename": "shared"})["n_restored"] >= len(shared)
    list(clients.map(complete, job.prompts, job.lengths))


slots, shared = len(job.prompts), commonprefix(job.prompts)[:-1]  # noqa: RUF071
context = slots * (max(map(len, job.prompts)) + max(job.lengths) + 8)
with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(slots) as clients:
    command = [Path(job.llama, "llama-server"), "-m", converted(job.model, job.kind, job.llama)]
    command += ["--host", "127.0.0.1", "--port", port, "--log-disable", "--slot-save-path", folder]
    command += ["-t", job.threads, "-np", slots, "-c", context, "--threads-http", slots + 2]
    server = subprocess.Popen(list(map(str, [*command, *job.llama_flags.split()])))
    try:
        while server.poll() is None:
            with suppress(OSError):
                if call("/health").get("status") == "ok":
                    break
            time.sleep(0.1)
        list(clients.map(complete, [prompt[-64:] for prompt in job.prompts[:WARM_UP]], [2] * WARM_UP))
        finish(timed(sample, forget), server.pid)
    finally:
        server.kill()
