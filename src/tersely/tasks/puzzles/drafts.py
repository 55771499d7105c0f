"""Guess how a response goes on. Once a move is chosen, the rules dictate the rest of its step."""

from __future__ import annotations

from os.path import commonprefix
from typing import TYPE_CHECKING, Any

from tersely.core.records import Form, Move, Problem
from tersely.tasks.puzzles.forms import LINES, closing, opening

if TYPE_CHECKING:
    from tersely.tasks.puzzles.base import Puzzle


class Drafter:
    """Follows one response. A wrong guess costs a little time and changes nothing."""

    def __init__(self, task: Puzzle, problem: Problem, form: Form) -> None:
        self.task, self.problem, self.form = task, problem, form
        self.returns: dict[str, Any] = {}  # the states reached, by the text that goes back to each
        self.step = ""  # the finished lines of the step in hand
        self._arrive(problem.start)

    def __call__(self, text: str) -> str:
        """`text` runs from the start of the last call's unfinished line to the end of the response."""
        *lines, unfinished = text.split("\n")
        for line in lines:
            self.step += line + "\n"
            if self.step.count("\n") == LINES[self.form]:
                for _, move in self._candidates(self.step)[:1]:
                    self._arrive(move.next_state)
                self.step = ""
        written = self.step + unfinished
        candidates = self._candidates(written)
        if len(candidates) == 1:
            ((text, move),) = candidates
            text += closing(self.task, move, self.form)
            if not self.task.solved(move.next_state, self.problem.goal):
                text += _shared(self._choices(*self._onward(move.next_state)))
        else:
            text = _shared(candidates)
        return text[len(written) :] if text.startswith(written) else ""

    def _arrive(self, state: Any) -> None:
        self.expected = self._onward(state)
        self.returns[opening(self.task, self.problem, None, state, self.form).rstrip()] = state

    def _onward(self, here: Any) -> tuple[str, Any]:
        """The likeliest opening of the next step, and the state that it starts from."""
        state = here if self.task.moves(here) else self.problem.start
        return opening(self.task, self.problem, here, state, self.form), state

    def _choices(self, start: str, state: Any) -> list[tuple[str, Move]]:
        return [(start + move.text, move) for move in self.task.moves(state)]

    def _candidates(self, written: str) -> list[tuple[str, Move]]:
        origin = next(((text + " ", s) for text, s in self.returns.items() if written.startswith(text)), None)
        choices = self._choices(*(origin or self.expected))
        return [each for each in choices if each[0].startswith(written) or written.startswith(each[0])]


def _shared(choices: list[tuple[str, Move]]) -> str:
    """The whole words that all the choices begin with."""
    return commonprefix([text for text, _ in choices]).rpartition(" ")[0]  # noqa: RUF071
