"""HTTP to an OpenAI-compatible server: its address, the key that is meant for it, and its failures."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2
import openai

from tersely.core.errors import CallError, InputError, quote

RETRIES = 4  # of a call that meets 408, 409, 429, 5xx or a dropped connection, after growing waits
SILENCE = 1800.0  # seconds that a reply may take
OPENAI = "https://api.openai.com/v1"
# The client adds headers from the OPENAI_* variables. Any other server is sent only these.
PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "user-agent"}
PLAIN_HEADERS |= {"content-type", "content-length"}


class Refusal(CallError):
    """The server found fault with the request, so sending it again would not help."""


class Denial(InputError):
    """The key, the URL or the model's name is wrong, so every call would fail."""


class Connection:
    def __init__(self, url: str, key_env: str | None = None) -> None:
        self.url = _address(url)
        openais = _origin(self.url) == _origin(os.environ.get("OPENAI_BASE_URL") or OPENAI)
        self.key_env = key_env or ("OPENAI_API_KEY" if openais else None)
        self.key = os.environ.get(self.key_env or "", "").strip()
        if key_env and not self.key:  # it is not repeated, in case the key itself was given
            raise InputError("--key-env names no variable that is set; export the key, and give the name")
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError(f"{self.key_env} holds characters that no key has; set it again")
        self.foreign = not openais
        self._client: openai.AsyncOpenAI | None = None

    @property
    def client(self) -> openai.AsyncOpenAI:
        """It belongs to the running event loop, until `close`."""
        self._client = self._client or openai.AsyncOpenAI(
            base_url=self.url,
            api_key=self.key or "none",
            max_retries=RETRIES,
            timeout=httpx2.Timeout(SILENCE, connect=10.0),
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False,
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
                event_hooks={"request": [self._screen]},
            ),
        )
        return self._client

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    async def _screen(self, request: httpx2.Request) -> None:
        for name in {*request.headers} - PLAIN_HEADERS if self.foreign else ():
            del request.headers[name]
        if self.key:
            request.headers["authorization"] = f"Bearer {self.key}"

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Turn the client's errors into ours. A server may quote the key back, so that is taken out."""
        try:
            yield
        except openai.APIStatusError as error:
            body, code = error.body, error.status_code
            said = body.get("message") or json.dumps(body) if isinstance(body, dict) else body
            message = f"{self.url} answered {code} {self._without_key(said)}"
            if code in (401, 403):
                remedy = f"check {self.key_env}" if self.key else "export its key, and pass --key-env NAME"
                raise Denial(f"{message}; {remedy}") from None
            if code in (404, 405) or code < 400:
                raise Denial(f"{message}; check the URL and --served-model") from None
            raise (Refusal if code in (400, 413, 422) else CallError)(message) from None
        except (openai.APIError, httpx2.HTTPError, ValueError) as error:
            raise CallError(f"{self.url} gave no usable reply: {self._without_key(error)}") from None

    def _without_key(self, text: object) -> str:
        return quote(str(text).replace(self.key, "[key]") if self.key else text, 300)


def _address(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound:
        raise InputError("that is not a server's URL; write it like http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query:
        raise InputError(
            "a URL is stored with the run, so it may hold no password or query; use --key-env NAME"
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}"


def _origin(url: str) -> tuple[str, str]:
    return urlsplit(url).scheme, urlsplit(url).netloc.lower()
