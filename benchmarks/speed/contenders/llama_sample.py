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
    reply = call("/completion", {"prompt": prompt, "n_predict": length, **settings})
    assert reply["tokens_predicted"] == length, reply


slots = len(job.prompts)
context = slots * (max(map(len, job.prompts)) + max(job.lengths) + 8)
with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(slots) as clients:
    convert(job.model, model := Path(folder, "model.gguf"))
    command = [job.llama_server, "-m", model, "--host", "127.0.0.1", "--port", port, "--log-disable"]
    command += [
        "-t",
        job.threads,
        "-np",
        slots,
        "-c",
        context,
        "--threads-http",
        slots + 2,
        *job.llama_flags.split(),
    ]
    server = subprocess.Popen(list(map(str, command)))
    try:
        while server.poll() is None:
            with suppress(OSError):
                if call("/health").get("status") == "ok":
                    break
            time.sleep(0.1)
        list(clients.map(complete, job.prompts, [2] * slots))
        finish(timed(lambda: list(clients.map(complete, job.prompts, job.lengths))), server.pid)
    finally:
        server.kill()
