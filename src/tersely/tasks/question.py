"""Tasks whose reasoning is free text, and whose answers are compared with a gold one."""

import json
import random
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from tersely.core.errors import GraderError, InputError, RuleError, quote
from tersely.core.records import Form, Problem, Trace, Verdict
from tersely.tasks.answers.claims import find_claim
from tersely.tasks.answers.compare import LETTERED, named_letter, plain, read_options, same_text
from tersely.tasks.base import Task, visible_text
from tersely.tasks.conclusions import in_words
from tersely.tasks.programs import REQUEST, run_program

MAX_CHARACTERS = 1_000_000
OPENS_WITH_LETTER = re.compile(r"^[*(\[]*[A-Z]\**(?:[.:)\]]|$)", re.MULTILINE)
ANY_OF = "any of: "  # before a JSON array of accepted answers


def accepted_answers(gold: str) -> list[str]:
    """The answers that a gold answer's text stands for: itself, unless it is a list of accepted ones."""
    if gold.startswith(f"{ANY_OF}["):
        with suppress(ValueError):
            return [str(each) for each in json.loads(gold.removeprefix(ANY_OF))]
    return [gold]


class Question(Task):
    """Subclass it for a task of your own: `matches` is all that it needs."""

    instruction: str = ""
    program: bool = False  # a response is a program, and its answer is what that prints

    def matches(self, answer: str, gold: str, question: str) -> bool:
        return same_text(answer, gold)

    def extract(self, text: str) -> str:
        """The answer in the text that follows the reasoning; empty if there is none."""
        return find_claim(text, wanted=r"\S").text

    def answer_in(self, text: str, gold: str | None = None) -> str:
        """The gold answer may say what kind of answer to look for, and no more."""
        if not self.program:
            return self.extract(text)
        return (printed := run_program(text).answer) and self.extract(f"Answer: {printed}")

    def make(self, rng: random.Random) -> tuple[str, str]:
        """A new question and its answer, for a task that needs no data file."""
        raise InputError(f"{self.name} cannot make problems of its own; pass --data FILE")

    def instructions(self) -> str:
        return f"{self.instruction} {REQUEST}".lstrip() if self.program else self.instruction

    def read_problem(self, text: str, answer: str | Sequence[str] | None = None) -> Problem:
        """`answer` is the gold answer, or a list of answers of which any is accepted."""
        if not text.strip():
            raise InputError("the problem is empty; write one, or remove its row")
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the problem is over {MAX_CHARACTERS:,} characters long; shorten it")
        question = text.replace("\r\n", "\n").strip()
        given = accepted_answers(answer.strip()) if isinstance(answer, str) else answer or ()
        stripped = (str(each).strip() for each in given if each is not None)
        read = dict.fromkeys(self.read_gold(each, question) for each in stripped if each)
        golds = [gold for gold in read if gold]
        if len(golds) > 1:
            return Problem(question, ANY_OF + json.dumps(golds, ensure_ascii=False))
        return Problem(question, golds[0] if golds else None)

    def read_gold(self, gold: str, question: str) -> str:
        """One accepted answer as it is stored; empty if the text stands for none."""
        return gold

    def write_problem(self, problem: Problem) -> str:
        return problem.start

    def draw(self, rng: random.Random) -> Problem | None:
        question, answer = self.make(rng)
        return self.read_problem(question, str(answer))

    def check(self, problem: Problem, answer: str) -> None:
        golds = accepted_answers(problem.goal) if problem.goal else [problem.goal]
        if not any(self.matches(answer, gold, problem.start) for gold in golds):
            expected = f"; the gold answer is {quote(problem.goal)}" if problem.goal else ""
            raise RuleError(f"{quote(answer)} is wrong{expected}")

    def write_prompt(self, problem: Problem, form: Form | None, instructed: bool = True) -> str:
        return "".join(f"{line}\n" for line in (self.write_problem(problem), self.instructions()) if line)

    def judge_finished(self, problem: Problem, response: str, trace: Trace) -> Verdict:
        answer = self.answer_in(visible_text(response), self.gold(problem))
        if not self.gradable(problem):
            return Verdict("ungraded", answer or None, "there is no gold answer", trace)
        try:
            return self.judge_readings(problem, [answer], trace)
        except GraderError as error:
            return Verdict("error", answer, str(error), trace)

    def claimed_answer(self, problem: Problem, response: str) -> str:
        return self.answer_in(visible_text(response))

    def first_conclusion(self, problem: Problem, text: str, accepted: str | None) -> int | None:
        golds = accepted_answers(gold) if (gold := self.gold(problem)) else []
        found = [in_words(problem.start, each, text, accepted is not None) for each in golds]
        return min((at for at in found if at is not None), default=None)

    def gold(self, problem: Problem) -> str | None:
        return problem.goal

    def blind(self, problem: Problem) -> Problem:
        return Problem(problem.start, None, problem.history)

    def ballot(self, problem: Problem, answer: str) -> str:
        return plain(answer)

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

    def read_gold(self, gold: str, question: str) -> str:
        options = read_options(question)
        if gold.isdecimal() and self.first is not None:
            letter = chr(ord("A") + min(int(gold[:3]) - self.first, 26))
        elif gold.isdecimal() and int(gold[:3]) <= len(options):
            raise InputError(
                f"the gold answer {gold} could count the options from 0 or from 1; "
                "pass --task choice:first=0 or choice:first=1, or give letters"
            )
        else:
            lettered = LETTERED.fullmatch(gold)
            letter = named_letter(gold, options) or named_letter(find_claim(gold).text, options)
            letter = letter or (lettered[1] if lettered and gold[1:2] != " " else "")
        if not letter.isalpha() or (options and letter not in options):
            raise InputError(f"the gold answer {quote(gold)} is none of the options; give its letter")
        return letter

    def extract(self, text: str) -> str:
        claim = find_claim(text)
        opening, _, reasons = text.strip().partition("\n")  # as in "B. Paris", with the reasons after it
        if claim.marked or not OPENS_WITH_LETTER.match(opening):
            return claim.text
        if OPENS_WITH_LETTER.search(reasons):  # it goes through the options
            return f"{opening} or {claim.text}" if OPENS_WITH_LETTER.match(claim.text) else claim.text
        return find_claim(f"Answer: {text}").text

    def matches(self, answer: str, gold: str, question: str) -> bool:
        return named_letter(answer, read_options(question)) == gold

    def ballot(self, problem: Problem, answer: str) -> str:
        return named_letter(answer, read_options(problem.start))
