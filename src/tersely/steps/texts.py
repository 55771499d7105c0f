"""What can be told of any text, without its model or its task."""

import math

CHARACTERS_A_TOKEN = 3.5
REPEATS = 3  # what has been written this often is looping
TAIL = 60  # characters


def estimate_tokens(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_A_TOKEN)


def ends_in_loop(text: str, repeats: int = REPEATS) -> bool:
    tail = text.rstrip()[-TAIL:]
    return len(tail) == TAIL and text.count(tail) > repeats
