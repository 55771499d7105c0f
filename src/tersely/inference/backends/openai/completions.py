"""Read chat completions, whole or streamed, in the dialects of the common servers."""

from statistics import fmean
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from tersely.core.errors import CallError
from tersely.core.text import estimate_tokens
from tersely.core.thinking import final_text, still_thinking
from tersely.core.trajectory import Trajectory, Turn, Usage, read_finish_reason
from tersely.inference.sampler import Request


class _Message(BaseModel):
    content: str | None = None
    reasoning: str | None = None  # vLLM, Ollama
    reasoning_content: str | None = None  # llama-server, SGLang, DeepSeek


class _Token(BaseModel):
    logprob: float | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Choice(BaseModel):
    message: _Message = Field(_Message(), validation_alias=AliasChoices("message", "delta"))
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Completion(BaseModel):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    model: str | None = None


class Transcript:
    """One reply, put together as the model wrote it: reasoning that came apart is back between its tags."""

    def __init__(self, request: Request, echoes: bool) -> None:
        self.request, self.echoes = request, echoes
        self.thinking = still_thinking(request.prefill)
        self.apart = False  # whether the server has sent reasoning in a field of its own
        self.pieces: list[str] = []
        self.logprobs: list[float] = []
        self.usage, self.finish_reason, self.model = Usage(), "", ""

    def add(self, data: Any) -> str:
        """Take a completion or a chunk of one, and return its text."""
        completion = _Completion.model_validate(data)
        self.usage = Usage.from_openai(completion.usage) if completion.usage else self.usage
        self.model, text = completion.model or self.model, ""
        for choice in (completion.choices or [])[:1]:
            self.finish_reason = (choice.finish_reason or self.finish_reason).lower()
            tokens = (choice.logprobs and choice.logprobs.content) or []
            self.logprobs += [token.logprob for token in tokens if token.logprob is not None]
            text = self._tagged(choice.message)
        if text:
            self.pieces.append(text)
        return text

    def _tagged(self, message: _Message) -> str:
        thought, content = message.reasoning or message.reasoning_content or "", message.content or ""
        if self.echoes and (prefill := self.request.prefill) and not self.pieces:
            thought = _after(thought, prefill.removeprefix("<think>").partition("</think>")[0])
            whole = content.lstrip().startswith(prefill.strip())
            content = _after(content, prefill if whole else final_text(prefill))
        if content.lstrip().startswith("<think>"):  # some servers send it in both places
            thought = ""
        if thought and not (self.apart or self.request.prefill):
            thought, self.thinking = "<think>\n" + thought, True
        self.apart |= bool(thought)
        if self.apart and self.thinking and (content or self.finish_reason == "stop"):
            content, self.thinking = "\n</think>\n\n" + content, False
        return thought + content

    def reply(self, streamed: bool, cut: bool = False) -> Trajectory:
        if not (cut or self.finish_reason or (self.pieces and not streamed)):
            raise CallError("the server's reply was empty, or broke off")
        if (ending := read_finish_reason(self.finish_reason)) == "error":
            raise CallError(f"the server ended the reply with {self.finish_reason}")
        request, text = self.request, "".join(self.pieces)
        written, read = self.usage.completion_tokens, self.usage.prompt_tokens
        guess = len(self.pieces) if streamed else estimate_tokens(text)
        counts = read or estimate_prompt(request), written or max(1, min(guess, request.max_tokens or guess))
        usage = Usage(*counts, self.usage.reasoning_tokens, estimated=not (written and read))
        turns = (*request.chat, Turn.parse(request.prefill + text))
        logprob = fmean(self.logprobs) if self.logprobs else None
        return Trajectory(turns, "interrupted" if cut else ending, usage, logprob, self.model)


def _after(text: str, echo: str) -> str:
    """llama-server repeats the prefill at the start of a whole reply, though not in a stream."""
    if not (echo.strip() and text.lstrip().startswith(echo.strip())):
        return text
    return text.lstrip().removeprefix(echo.strip()).removeprefix(echo[len(echo.rstrip()) :])


def estimate_prompt(request: Request) -> int:
    return sum(estimate_tokens(turn.tagged) + 4 for turn in request.chat) + estimate_tokens(request.prefill)
