"""How a model is prompted and sampled."""

from typing import Any, Literal, NamedTuple

from pydantic import Field

from tersely.core.config import Config

MAX_TOKENS = 131_072  # the highest limit that can be set
NO_LIMIT = 10**9  # stands for none, in sums and comparisons

DType = Literal["auto", "float32", "bfloat16", "int8"]
Thinking = Literal["on", "off", "low", "medium", "high"]


class Sampling(NamedTuple):
    """The distribution that a local model's tokens are drawn from. Temperature 0 is greedy."""

    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0

    @property
    def truncates(self) -> bool:
        return bool(self.temperature and (self.top_k or self.top_p < 1))


PLAIN = Sampling()  # the model's own distribution


class PromptSettings(Config):
    """What commands and recipes alike can set. Null is the model's or the server's own."""

    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=0, description="0 keeps every token")
    system: str | None = Field(None, description="a system prompt")
    thinking: Thinking | None = None
    template_fields: dict[str, Any] = Field({}, description="variables of the chat template")


class Decoding(PromptSettings):
    """How responses are sampled. Without `max_tokens`, one runs until it ends or plainly loops."""

    temperature: float | None = Field(None, ge=0, le=100, description="0 is greedy")
    max_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS)
    request_fields: dict[str, Any] = Field({}, description="added to each request to a server")

    @property
    def limit(self) -> int:
        return self.max_tokens or NO_LIMIT

    def sampling(self, temperature: float | None = None) -> Sampling:
        own = (self.temperature or 0.0) if temperature is None else temperature
        return Sampling(own, self.top_p or 1.0, self.top_k or 0)
