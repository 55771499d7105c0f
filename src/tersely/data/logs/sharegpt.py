"""ShareGPT's messages: `from` is the speaker and `value` the text."""

from tersely.core.trajectory import Turn
from tersely.data.logs import messages
from tersely.data.logs.base import Record, tool_call, tool_result, turn


def is_message(value: Record) -> bool:
    return "from" in value and "value" in value


def read_turn(message: Record) -> Turn:
    speaker, value = message["from"], message["value"]
    if speaker in ("function_call", "observation"):
        return turn(speaker, [tool_result(value) if speaker == "observation" else tool_call("", value)])
    return messages.read_turn(message | {"role": speaker, "content": value})
