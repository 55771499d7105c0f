"""A chat as its template rendered it, which is how harnesses and trainers log a prompt."""

import re

from tersely.core.trajectory import Chat
from tersely.data.logs.base import text, turn

CHATML = re.compile(r"(?:<\|im_end\|>\s*)?<\|im_start\|>(system|user|assistant|tool)\n")
BARE = re.compile(r"(?:\A|\n)(system|user|assistant)\n")  # decoded without its special tokens


def read_chatml(rendered: str) -> Chat:
    return _turns(CHATML, rendered) if rendered.startswith("<|im_start|>") else ()


def read_bare(rendered: str) -> Chat:
    return _turns(BARE, rendered)


def _turns(header: re.Pattern[str], rendered: str) -> Chat:
    before, *pieces = header.split(rendered)
    texts = (piece.rstrip().removesuffix("<|im_end|>") for piece in pieces[1::2])
    turns = (turn(role, [text(said)]) for role, said in zip(pieces[::2], texts, strict=True))
    said = tuple(each for each in turns if each.text.strip() or each.thinking.strip())
    return () if before.strip() else said
