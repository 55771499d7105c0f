"""A line that verl dumps to `rollout_data_dir` or `validation_data_dir`."""

from tersely.core.thinking import prompt_opens_thinking
from tersely.core.trajectory import Turn
from tersely.data.logs.base import Logged, Record, logged, text, turn
from tersely.data.logs.rendered import read_bare, read_chatml


def matches(record: Record) -> bool:
    return {"input", "output"} <= record.keys() and ("gts" in record or {"score", "step"} <= record.keys())


def read(record: Record) -> list[Logged]:
    given = record["input"]
    prompt = read_chatml(given) or read_bare(given) or (Turn.of("user", given),)
    reply = turn("assistant", [text(record["output"])], prompt_opens_thinking(given))
    return [logged(reply, prompt=prompt, **({"answer": record["gts"]} if "gts" in record else {}))]
