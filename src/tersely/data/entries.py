"""A log's traces, each with its reasoning set apart from its answer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from tersely.core.thinking import CLOSE, OPEN
from tersely.core.trajectory import FinishReason
from tersely.data.rows import Found, Row, stream_replies
from tersely.data.tables.sources import Source
from tersely.tasks import Task

# No token is shorter than a byte. Thinking that is counted at this many tokens more cannot be all there.
UNSEEN_TOKENS = 1_000


@dataclass(frozen=True, slots=True)
class Entry:
    place: str
    row: Row
    stated: bool  # whether the log holds the problem's text
    reasoning: str  # with no thinking tags, the whole response
    final: str | None  # what follows the reasoning; None if nothing sets them apart
    hidden: bool  # the reasoning was paid for, but the log has at most a summary of it
    finish_reason: FinishReason
    difficulty: str | None

    def response(self, reasoning: str | None = None) -> str:
        """The whole response, with this reasoning in place of its own."""
        text = self.reasoning if reasoning is None else reasoning
        return text if self.final is None else f"{OPEN}\n{text.strip()}\n{CLOSE}\n\n{self.final.lstrip()}"


def read_log(
    source: Source, task: Task | None, fields: Mapping[str, str], broken: Callable[[str], None]
) -> Iterator[Entry]:
    """One entry at a time. `broken` is told of each line that cannot be used, and why."""
    return map(_entry, stream_replies(source, task, fields, broken))


def _entry(found: Found) -> Entry:
    row, trajectory = found.row, found.row.trajectory
    assert trajectory.reply
    reply, counted = trajectory.reply, trajectory.usage.reasoning_tokens
    thoughts = reply.of_kind("thinking")
    shown = len(reply.thinking.encode()) + UNSEEN_TOKENS if thoughts and counted else 0
    apart = bool(thoughts or counted)
    cut = bool(thoughts) and not thoughts[-1].closed and trajectory.finish_reason != "error"
    return Entry(
        found.place,
        row,
        found.stated,
        reasoning=reply.thinking if apart else reply.text,
        final=reply.text if apart else None,
        hidden=any(part.summary for part in thoughts) or (counted or 0) > shown,
        finish_reason="length" if cut else trajectory.finish_reason,
        difficulty=found.difficulty,
    )
