"""What a client may send to `/v1/chat/completions`."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from tersely.core.trajectory import Chat, Turn

MOST_CHOICES = 16


class Part(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[Part]

    @field_validator("content", mode="before")
    @classmethod
    def _in_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields only tune the sampling, and are ignored. One that would change the reply is refused."""

    messages: list[Message] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=100)
    seed: int | None = None
    n: int | None = Field(None, ge=1, le=MOST_CHOICES)
    stop: list[str] = Field([], max_length=16)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    tools: Any = None
    functions: Any = None
    logprobs: Any = None
    response_format: dict[str, Any] | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop or []

    @model_validator(mode="after")
    def _supported(self) -> Self:
        formatted = (self.response_format or {}).get("type", "text") != "text"
        if self.tools or self.functions or self.logprobs or formatted:
            raise ValueError("tools, logprobs and response formats are not supported; leave them out")
        if self.messages[-1].role != "user":
            raise ValueError("the last message must be the user's")
        if not all(0 < len(text) <= 256 for text in self.stop):
            raise ValueError("a stop text must have 1 to 256 characters")
        return self

    @property
    def chat(self) -> Chat:
        texts = [(each.role, "\n".join(part.text for part in each.content)) for each in self.messages]
        return tuple(Turn.of("system" if role == "developer" else role, text) for role, text in texts)
