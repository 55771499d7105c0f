"""Guess a sequence's next tokens from its own repeats. Reasoning restates its numbers and its phrases."""

from collections.abc import Sequence

LONGEST_MATCH = 4  # tokens


class RepeatDrafter:
    """Finds where the last few tokens last occurred, and drafts as many of the next as matched."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self.tokens, self.prompt_length, self.indexed = list(prompt), len(prompt), LONGEST_MATCH
        self.following: dict[tuple[int, ...], int] = {}

    def __call__(self, ids: list[int]) -> Sequence[int]:
        tokens = self.tokens
        tokens += ids[len(tokens) - self.prompt_length :]
        for end in range(self.indexed, len(tokens)):
            self.following |= {
                tuple(tokens[end - length : end]): end for length in range(1, LONGEST_MATCH + 1)
            }
        self.indexed = max(self.indexed, len(tokens))
        for length in range(LONGEST_MATCH, 0, -1):
            if found := self.following.get(tuple(tokens[-length:])):
                return tokens[found : found + length]
        return ()
