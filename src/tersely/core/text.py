"""What can be told of any text, without its model or its task."""

import math
import re
import zlib

CHARACTERS_A_TOKEN = 3.5
REPEATS = 3  # what has been written this often is looping
TAIL = 60  # characters
# A tail of this many characters, with or without its numbers, loops if it compresses this many times.
# Prose, code and worked sums compress 2 to 6 times.
RUNAWAY = ((2_000, False, 14), (8_000, False, 14), (32_000, False, 14), (8_000, True, 40))


def estimate_tokens(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_A_TOKEN)


def ends_in_loop(text: str, repeats: int = REPEATS) -> bool:
    tail = text.rstrip()[-TAIL:]
    return len(tail) == TAIL and text.count(tail) > repeats


def runs_away(text: str) -> bool:
    """Whether it so plainly repeats itself that it will not end. This is far stricter than `ends_in_loop`."""
    for length, without_numbers, ratio in RUNAWAY:
        if len(text) >= length:
            tail = re.sub(r"\d+", "0", text[-length:]) if without_numbers else text[-length:]
            if len(raw := tail.encode(errors="replace")) > ratio * len(zlib.compress(raw)):
                return True
    return False
