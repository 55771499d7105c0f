"""Wall time of an evaluation against a server with a fixed latency, beside what the concurrency allows."""

import argparse
import asyncio
import json
import math
import multiprocessing
import random
import socket
import tempfile
import time
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI

import tersely
from tersely.api.serve import listen

CASES = [
    ("single", 640, 16),
    ("self-consistency:samples=8", 80, 16),
    ("adaptive", 160, 16),
    ("single", 2560, 64),
]


def serve(listener: socket.socket, latency: float) -> None:
    app = FastAPI()

    @app.get("/v1/models")
    async def models() -> Any:
        return {"data": [{"id": "fixed"}]}

    @app.post("/v1/chat/completions")
    async def complete(body: dict) -> Any:
        await asyncio.sleep(latency)
        message = {"content": f"Answer: {random.Random(body['seed']).choice('44445')}"}
        usage = {"prompt_tokens": 9, "completion_tokens": 3}
        return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}

    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--latency", type=float, default=0.5, help="seconds")
    latency = arguments.parse_args().latency
    with listen("127.0.0.1", 0) as listener, tempfile.TemporaryDirectory() as folder:
        multiprocessing.Process(target=serve, args=(listener, latency), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        tersely.solve(url, "Is it up?")
        for number, (strategy, problems, concurrency) in enumerate(CASES):
            data, out = Path(folder, f"{number}.jsonl"), Path(folder, str(number))
            data.write_text(
                "".join(json.dumps({"problem": f"Q{n}", "answer": 4}) + "\n" for n in range(problems))
            )
            began = time.monotonic()
            tersely.eval(url, data=data, strategy=strategy, concurrency=concurrency, out=out)
            seconds, calls = time.monotonic() - began, (out / "calls.jsonl").read_text().count("\n")
            least = math.ceil(calls / concurrency) * latency
            case = f"{strategy}, {calls} calls, {concurrency} at once"
            print(f"{case}: {seconds:.1f} s, {seconds / least - 1:.1%} over {least} s")
