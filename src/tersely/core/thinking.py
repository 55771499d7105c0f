"""How each model family marks its thinking. No other module knows these marks."""

import re

OPEN, CLOSE = "<think>", "</think>"  # the marks that tersely itself writes
MARKS = (
    (OPEN, CLOSE),  # DeepSeek, Qwen, SmolLM3, GLM
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),  # Magistral
    ("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThoughts
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),  # Harmony
    ("<|channel>thought", "<channel|>"),  # Gemma 4
)
OPENERS, CLOSERS = (re.compile("|".join(map(re.escape, marks))) for marks in zip(*MARKS, strict=True))


def with_think_tags(response: str) -> str:
    """Other models' marks around their reasoning become `<think>` and `</think>`."""
    return CLOSERS.sub(CLOSE, OPENERS.sub(OPEN, response))


def still_thinking(response: str, opened: bool = False) -> bool:
    """Whether it ends inside its reasoning. `opened` says that the prompt had the opening tag."""
    tagged = OPEN * opened + with_think_tags(response)
    return tagged.rfind(OPEN) > tagged.rfind(CLOSE)


def thinking_end(response: str) -> int | None:
    """Where the first closing tag begins."""
    return closer.start() if (closer := CLOSERS.search(response)) else None


def final_text(response: str) -> str:
    """What follows the reasoning. The opening tag may have been in the prompt."""
    return OPENERS.split(CLOSERS.split(response)[-1], 1)[0]


def text_after_thinking(response: str, opened: bool = False) -> str:
    """The final text, or nothing while the reasoning is still open."""
    return "" if still_thinking(response, opened) else final_text(response)


def split_thinking(response: str, opened: bool = False) -> tuple[str | None, str | None]:
    """The reasoning and the reply. The first is None without tags, and the second if thinking is left open.

    Everything before the last closing tag is reasoning, whatever other tags stand in it.
    """
    tagged = with_think_tags(response)
    if still_thinking(tagged, opened):
        reasoning, reply = tagged, None
    elif CLOSE in tagged:
        reasoning, _, reply = tagged.rpartition(CLOSE)
    else:
        return None, response
    before, tag, after = reasoning.partition(OPEN)
    return (after if tag and not before.strip() else reasoning), reply


def prompt_opens_thinking(prompt: str) -> bool:
    """Whether a rendered prompt ends just after an opening tag."""
    return with_think_tags(prompt[-200:]).rstrip().endswith(OPEN)
