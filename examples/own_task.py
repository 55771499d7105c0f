"""Your own task and reward: --task own_task.py:Anagram and reward = "own_task.py:polite"."""

import random

from tersely.tasks import Question

WORDS = ["planet", "garden", "silver", "bridge", "candle", "forest", "window", "market", "pencil", "rocket"]


class Anagram(Question):
    instruction: str = "End with a line 'Answer: WORD'."

    def make(self, rng: random.Random) -> tuple[str, str]:
        """Leave this out if your problems come from a file."""
        word = rng.choice(WORDS)
        return f"Which word has the letters {' '.join(rng.sample(word, len(word)))}?", word

    def matches(self, answer: str, gold: str, question: str) -> bool:
        return answer.strip(".!").lower() == gold


def polite(*, problem: str, answer: str | None, response: str, correct: bool, tokens: int) -> float | None:
    """Its result is added to the score. None leaves the response out."""
    return -0.5 if "obviously" in response.lower() else 0.0
