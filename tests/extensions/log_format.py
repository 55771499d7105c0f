from tersely.core.trajectory import Turn
from tersely.data.logs.base import counted, logged, text, thinking


def matches(record):
    return "acme" in record


def read(record):
    reply = Turn("assistant", (thinking(record["scratchpad"]), text(record["out"])))
    prompt = (Turn.of("user", record["in"]),)
    return [logged(reply, None, counted(completion=record["billed"]), prompt, answer=record["want"])]
