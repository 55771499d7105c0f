import http.client
import json
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from job import finish, job, timed
from to_gguf import convert

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]


def call(path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return json.load(connection.getresponse())


def complete(prompt: list[int], length: int) -> None:
    settings = {"temperature": job.temperature, "samplers": ["temperature"], "ignore_eos": True}
    reply = call("/completion", {"prompt": prompt, "n_predict": length, "cache_prompt": False, **settings})
    assert reply["tokens_predicted"] == length, reply


def best_with(flags: list[str], model: Path) -> tuple[list[float], subprocess.Popen]:
    slots = len(job.prompts)
    context = slots * (max(map(len, job.prompts)) + max(job.lengths) + 8)
    command = [
        job.llama_server,
        "-m",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "-np",
        slots,
        "-c",
        context,
    ]
    command += ["--threads-http", slots + 2, "--cache-ram", 0, "--log-disable", *flags]
    server = subprocess.Popen(list(map(str, command)))
    servers.append(server)
    while server.poll() is None:
        with suppress(OSError):
            if call("/health").get("status") == "ok":
                break
        time.sleep(0.1)
    with ThreadPoolExecutor(slots) as clients:
        list(clients.map(complete, job.prompts, [2] * slots))
        return timed(lambda: list(clients.map(complete, job.prompts, job.lengths))), server


servers: list[subprocess.Popen] = []
with tempfile.TemporaryDirectory() as folder:
    convert(job.model, model := Path(folder, "model.gguf"))
    try:
        timings, server = best_with(["-t", str(job.threads), *getattr(job, "flags", [])], model)
        finish(timings, server.pid)
    finally:
        for server in servers:
            server.kill()
