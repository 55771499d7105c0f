"""The errors that tersely raises on purpose."""

import errno

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and the remedy."""


class RuleError(ValueError):
    """A state, move or answer breaks a task's rules. The message says which."""


class GraderError(RuntimeError):
    """An answer could not be graded, which says nothing about whether it is right."""


class CallError(RuntimeError):
    """A server gave no usable reply, which says nothing about the model."""


class Stopped(RuntimeError):
    """The work ended early. The message says why, and how to go on."""


class Overflow(InputError):
    """A prompt does not fit in a model's context."""


class SolverLimit(InputError):
    """A solver used up its search budget, so the problem may or may not have a solution."""


def quote(text: object, limit: int = 60) -> str:
    """Show someone's text inside a message, on one line and at a readable length."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def printable(text: str) -> str:
    """Someone's text must not be able to send the terminal control codes."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
