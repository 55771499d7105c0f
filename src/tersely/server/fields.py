"""Sort a response into its reasoning and its content, piece by piece as it is written."""

from collections.abc import Iterator, Sequence

OPENING, CLOSING = "<think>", "</think>"


class Fields:
    def __init__(self, stops: Sequence[str]) -> None:
        self.thinking, self.stops = False, stops
        self.held, self.begun, self.stopped = "", False, False

    def add(self, piece: str, last: bool = False) -> Iterator[tuple[str, str]]:
        """Yield field names with their new text. What may begin a tag or a stop text is held back."""
        self.held += piece
        while self.held and not self.stopped:
            if not self.begun:
                self.held = self.held.lstrip()
                if OPENING.startswith(self.held) and not last:
                    return
                if self.held.startswith(OPENING):
                    self.held, self.thinking = self.held.removeprefix(OPENING), True
                    continue
                self.begun = True
            ends = [CLOSING] if self.thinking else self.stops
            found = min((at for end in ends if (at := self.held.find(end)) >= 0), default=None)
            safe = len(self.held) - (0 if last else _overlap(self.held, ends)) if found is None else found
            if safe:
                yield "reasoning_content" if self.thinking else "content", self.held[:safe]
            if found is None:
                self.held = self.held[safe:]
                return
            self.stopped = not self.thinking
            self.held, self.thinking, self.begun = self.held[found + len(CLOSING) :], False, False


def _overlap(text: str, ends: Sequence[str]) -> int:
    return max((n for end in ends for n in range(1, len(end)) if text.endswith(end[:n])), default=0)
