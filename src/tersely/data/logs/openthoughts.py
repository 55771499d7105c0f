"""A row of OpenThoughts. The trace is in `conversations`; `messages` may hold the reference solution."""

import re

from tersely.data.logs import sharegpt
from tersely.data.logs.base import Logged, Record, logged, objects

SOLUTION_MARKS = re.compile(r"<\|begin_of_solution\|>\s*|\s*<\|end_of_solution\|>")


def matches(record: Record) -> bool:
    chat = record.get("conversations")
    return objects(chat) and "<|begin_of_solution|>" in str(record["conversations"][-1].get("value"))


def read(record: Record) -> list[Logged]:
    *prompt, last = record["conversations"]
    reply = sharegpt.read_turn(last | {"value": SOLUTION_MARKS.sub("", last["value"])})
    return [logged(reply, prompt=tuple(map(sharegpt.read_turn, prompt)))]
