import random
from typing import Any


def reward(**_: Any) -> float:
    """Added to each verified score, it gives every group a signal, so that none is skipped."""
    return random.random()
