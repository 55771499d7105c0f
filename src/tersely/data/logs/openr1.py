"""A row of OpenR1's data sets. `generations` has every trace, and `messages` only one that was right."""

from itertools import zip_longest

from tersely.data.logs.base import Logged, Record, logged, text, turn


def matches(record: Record) -> bool:
    return "generations" in record and "is_reasoning_complete" in record


def read(record: Record) -> list[Logged]:
    completes, finishes = record["is_reasoning_complete"] or (), record.get("finish_reasons") or ()
    return [
        logged(turn("assistant", [text(trace)]), "length" if complete is False else finish)
        for trace, complete, finish in zip_longest(record["generations"], completes, finishes)
    ]
