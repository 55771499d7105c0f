"""Tasks whose reasoning is free text, and whose answers are compared with a gold one."""

import random
import re
import unicodedata
from typing import Literal

from tersely.errors import InputError, RuleError, quote
from tersely.records import Problem
from tersely.tasks.answers import LEAD_IN, marked_answers, unmarked_answers
from tersely.tasks.base import Task
from tersely.tasks.programs import REQUEST, run_program

MAX_CHARACTERS = 1_000_000
LETTER = re.compile(r"\W*([A-Za-z])\W*|[*(\[]*([A-Z])[*]*[.:)\]].*", re.DOTALL)
NAMED_LETTER = re.compile(r"(?i:option|choice) \(?([A-Z])\b|\(([A-Z])\)")


class Question(Task):
    """Subclass it for a task of your own: `matches` is all that it needs."""

    instruction: str = ""
    program: bool = False  # a response is a program, and its answer is what that prints

    def matches(self, answer: str, gold: str, question: str) -> bool:
        return _plain(answer) == _plain(gold)

    def extract(self, text: str) -> str:
        """The answer in the text that follows the reasoning; empty if there is none."""
        return (marked_answers(text) or unmarked_answers(text))[0]

    def answer_in(self, text: str) -> str:
        if not self.program:
            return self.extract(text)
        return (printed := run_program(text).answer) and self.extract(f"Answer: {printed}")

    def make(self, rng: random.Random) -> tuple[str, str]:
        """A new question and its answer, for a task that needs no data file."""
        raise InputError(f"{self.name} cannot make problems of its own; pass --data FILE")

    def instructions(self) -> str:
        return f"{self.instruction} {REQUEST}".lstrip() if self.program else self.instruction

    def read_problem(self, text: str, answer: str | None = None) -> Problem:
        if not text.strip():
            raise InputError("the problem is empty; write one, or remove its row")
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the problem is over {MAX_CHARACTERS:,} characters long; shorten it")
        return Problem(text.replace("\r\n", "\n").strip(), (answer or "").strip() or None)

    def write_problem(self, problem: Problem) -> str:
        return problem.start

    def draw(self, rng: random.Random) -> Problem | None:
        question, answer = self.make(rng)
        return self.read_problem(question, str(answer))

    def check(self, problem: Problem, answer: str) -> None:
        if not self.matches(answer, problem.goal, problem.start):
            expected = f"; the gold answer is {quote(problem.goal)}" if problem.goal else ""
            raise RuleError(f"{quote(answer)} is wrong{expected}")

    def gold(self, problem: Problem) -> str | None:
        return problem.goal

    def blind(self, problem: Problem) -> Problem:
        return Problem(problem.start, None, problem.history)

    def ballot(self, problem: Problem, answer: str) -> str:
        return _plain(answer)

    def canonical(self, problem: Problem) -> str:
        texts = [*(turn.text for turn in problem.history), problem.start]
        return " ".join(" ".join(texts).casefold().split())


class Exact(Question):
    """Letter case, spacing, and quotes or a full stop around the answer make no difference."""

    name = "exact"


class Choice(Question):
    """Options are lines of the question that begin `A.`, `B)` or `(C)`."""

    name = "choice"

    first: Literal[0, 1] | None = None  # the number of option A, where gold answers are numbers

    def read_problem(self, text: str, answer: str | None = None) -> Problem:
        problem = super().read_problem(text, answer)
        if (gold := problem.goal) is None:
            return problem
        options = _options(problem.start)
        if gold.isdecimal() and self.first is not None:
            letter = chr(ord("A") + min(int(gold[:3]) - self.first, 26))
        elif gold.isdecimal() and int(gold[:3]) <= len(options):
            raise InputError(
                f"the gold answer {gold} could count the options from 0 or from 1; "
                "pass --task choice:first=0 or choice:first=1, or give letters"
            )
        else:
            letter = _letter(gold, options)
        if not letter.isalpha() or (options and letter not in options):
            raise InputError(f"the gold answer {quote(gold)} is none of the options; give its letter")
        return Problem(problem.start, letter)

    def extract(self, text: str) -> str:
        answer = super().extract(text)
        if marked_answers(text) or LEAD_IN.search(text) or LETTER.fullmatch(answer):
            return answer
        opening = text.strip().partition("\n")[0]  # as in "B. Paris", with the reasons after it
        return opening if LETTER.fullmatch(opening) and len(_options(text)) < 2 else answer

    def matches(self, answer: str, gold: str, question: str) -> bool:
        return _letter(answer, _options(question)) == gold

    def ballot(self, problem: Problem, answer: str) -> str:
        return _letter(answer, _options(problem.start))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).strip("\"'`“”‘’* ").rstrip(".")


def _options(question: str) -> dict[str, str]:
    return dict(re.findall(r"^[ \t]*+\(?([A-Z])[.):] +(.*)", question, re.MULTILINE))


def _letter(answer: str, options: dict[str, str]) -> str:
    """Empty unless the answer names exactly one option, by letter or by text."""
    if len(named := {"".join(found) for found in NAMED_LETTER.findall(answer)}) > 1:
        return ""
    if (match := LETTER.fullmatch(answer)) and (not options or (match[1] or match[2]).upper() in options):
        return (match[1] or match[2]).upper()
    quoted = (letter for letter, text in options.items() if _plain(text) == _plain(answer))
    return next(quoted, "".join(named))
