"""The routes, in OpenAI's wire format."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing
from typing import Any, TypeVar

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tersely.core.config import explain
from tersely.core.errors import CallError, InputError
from tersely.inference.backends.openai.connection import Denial, Refusal
from tersely.server.answers import Answer, Service
from tersely.server.guards import admit, read_body
from tersely.server.requests import ChatRequest

Result = TypeVar("Result")

STATUSES = {Denial: 502, Refusal: 400, CallError: 502, InputError: 400, ClientDisconnect: 499}


def build_app(service: Service, key: str | None) -> FastAPI:
    async def guard(request: Request) -> None:
        admit(request, key)

    app = FastAPI(dependencies=[Depends(guard)], openapi_url=None)
    card = {"id": service.name, "object": "model", "created": int(time.time()), "owned_by": "tersely"}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        if name != service.name:
            raise HTTPException(404, f"the only model here is {service.name}")
        return card

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        try:
            body = ChatRequest.model_validate_json(await read_body(request))
        except ValidationError as error:
            raise InputError(explain(error)) from None
        answer = Answer(service, body)
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": service.name}
        head |= {"system_fingerprint": f"tersely-{service.dtype}"} if service.dtype else {}
        if not body.stream:
            return JSONResponse(head | await _while_connected(request, _whole(answer)))
        events = _events(answer, head, bool(body.stream_options and body.stream_options.include_usage))
        first = await _while_connected(request, anext(events))  # so that an early failure has its status
        return StreamingResponse(_after(first, events), media_type="text/event-stream")

    async def refuse(request: Request, error: Exception) -> Response:
        status, body = _failure(error)
        return JSONResponse(body, status)

    for kind in (HTTPException, *STATUSES):
        app.add_exception_handler(kind, refuse)
    return app


def _failure(error: Exception) -> tuple[int, dict[str, Any]]:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status, message = next(code for kind, code in STATUSES.items() if isinstance(error, kind)), str(error)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return status, {"error": {"message": message, "type": kind, "param": None, "code": None}}


async def _while_connected(request: Request, work: Awaitable[Result]) -> Result:
    """Once the body is read, the only message left to receive is that the client has gone."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _whole(answer: Answer) -> dict[str, Any]:
    indices = range(len(answer.contexts))
    choices: list[dict] = [{"index": at, "message": {"role": "assistant", "content": ""}} for at in indices]
    async with aclosing(answer.choices()) as deltas:
        async for each in deltas:
            if each:
                choice = choices[each["index"]]
                for key, text in each["delta"].items():
                    choice["message"][key] = choice["message"].get(key, "") + text
                choice["finish_reason"] = each["finish_reason"]
    return {"object": "chat.completion", "choices": choices, "usage": answer.usage}


async def _events(answer: Answer, head: dict[str, Any], with_usage: bool) -> AsyncIterator[str]:
    def event(**fields: Any) -> str:
        return f"data: {json.dumps(head | {'object': 'chat.completion.chunk', **fields})}\n\n"

    begun: set[int] = set()
    async with aclosing(answer.choices()) as deltas:
        async for each in deltas:
            if each and each["index"] not in begun:
                begun.add(each["index"])
                each["delta"]["role"] = "assistant"
            yield event(choices=[each]) if each else ": working\n\n"
    yield (event(choices=[], usage=answer.usage) if with_usage else "") + "data: [DONE]\n\n"


async def _after(first: str, events: Any) -> AsyncIterator[str]:
    async with aclosing(events):
        yield first
        try:
            async for event in events:
                yield event
        except (CallError, InputError) as error:
            yield f"data: {json.dumps(_failure(error)[1])}\n\n"
