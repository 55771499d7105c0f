"""`tersely serve`."""

import asyncio
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

import uvicorn

from tersely.api.options import ModelOptions, ModelSource, require_known, usual_strategy
from tersely.core.concurrency import wait_for
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.data.rows import DEFAULT_TASK
from tersely.inference.sampler import using
from tersely.models.sources import is_url
from tersely.server.answers import Service
from tersely.server.app import build_app
from tersely.server.guards import is_loopback
from tersely.strategies import load_strategy
from tersely.tasks import load_task

KEY = "TERSELY_SERVE_KEY"
MOST_CONNECTIONS = 512
GRACE = 5  # seconds for replies under way when it is stopped


def serve(
    model: str | Path,
    *,
    strategy: str | None = None,
    task: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    budget: int | None = None,
    seed: int | None = None,
    **options: Unpack[ModelOptions],
) -> None:
    """Answer chat completions with a strategy, until interrupted. Port 0 takes any free one."""
    require_known(options, ModelOptions)
    key = os.environ.get(KEY, "").strip()
    if not (key or is_loopback(host)):
        raise InputError(f"others could reach {host}, so it needs a key; set {KEY}, or leave --host out")
    chosen = load_strategy(strategy := strategy or usual_strategy(model), budget)
    if not is_url(model):  # its clients expect the real date
        options["template_fields"] = {"date": "today", **(options.get("template_fields") or {})}
    with listen(host, port) as listener:
        source = ModelSource(model, task, options)
        rules, decoding = (source.task or load_task(DEFAULT_TASK), source.metadata.decoding())
        source.metadata.require_task(rules)
        needs, sampler = chosen.prepare([rules], source.trust_remote_code), source.open()
        app = build_app(Service(source.name, sampler, chosen, rules, decoding, seed, source.dtype), key)
        limits: Any = {"limit_concurrency": MOST_CONNECTIONS, "timeout_graceful_shutdown": GRACE}
        config = uvicorn.Config(app, log_level="warning", **limits)

        async def run() -> None:
            async with using(sampler, {chosen.name: needs}):
                address = f"[{host}]" if ":" in host else host
                url = f"http://{address}:{listener.getsockname()[1]}/v1"
                note(f"serving {source.name} with {strategy} at {url}")
                serving = asyncio.ensure_future((server := uvicorn.Server(config)).serve([listener]))
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(serving)
                server.should_exit = True
                await serving

        with suppress(KeyboardInterrupt):
            wait_for(run())


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        cause = f"cannot listen on {host} port {port} ({error})"
        raise InputError(f"{cause}; choose another --port or --host") from None
    # asyncio sets this only on sockets of its own. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
