"""Tasks from reasoning-gym. Only a full score is correct, and no verifier that evaluates an answer is run."""

import inspect
import io
import random
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache
from importlib.util import find_spec
from typing import Any, ClassVar, Self

from tersely.core.config import unknown
from tersely.core.errors import GraderError, InputError, RuleError
from tersely.core.records import Problem
from tersely.tasks.answers.claims import hedged_answer
from tersely.tasks.answers.compare import same_answer
from tersely.tasks.answers.marks import TAG
from tersely.tasks.base import write_spec
from tersely.tasks.puzzles.base import Puzzle
from tersely.tasks.puzzles.game_of_x import GameOfX
from tersely.tasks.puzzles.word_ladder import WordLadder
from tersely.tasks.question import Question

ENTRIES, FEW_ENTRIES = 10**6, 10**4
FEW = ("acre", "gsm_symbolic", "list_functions", "word_ladder")  # made ahead, or limited in size
LENIENT = ("game_of_life_halting", "letter_jumble")  # theirs give a full score to some wrong answers
ARITHMETIC = ("countdown", "puzzle24")  # theirs evaluate the answer, and can miss which numbers it uses
MATHS = ("gsm_symbolic", "intermediate_integration", "polynomial_multiplication", "simple_integration")
HARMLESS = ("bitwise_arithmetic", "codeio", "propositional_logic")  # they evaluate only their own text
ITEM = re.compile(r"[^\s,\[\]'\"]+")
EVALUATES = re.compile(r"(?<!\w)(?:eval|exec|parse_expr|sympify)\(")
# Where a verifier needs more than the gold answer, that answer ends with the number of its entry.
ENTRY = re.compile(r"(.*?) ?(?:\(entry (\d{1,6})\))?", re.DOTALL)


class Gym(Question):
    name: ClassVar[str] = "gym"

    instruction: str = "Give the final answer between <answer> and </answer>."
    dataset: str
    options: tuple[tuple[str, bool | int | float | str], ...] = ()

    @classmethod
    def named(cls, dataset: str, settings: dict[str, Any]) -> Self:
        own = {key: settings.pop(key) for key in settings.keys() & Question.model_fields.keys()}
        values = {"dataset": dataset, "options": sorted(settings.items()), **own}
        task = cls.read(values, f"task gym:{dataset}")
        if dataset not in ARITHMETIC or settings:
            _source(task)
        return task

    @property
    def spec(self) -> str:
        own = self.model_dump(exclude_defaults=True, include=set(Question.model_fields))
        return write_spec(f"gym:{self.dataset}", dict(self.options) | own)

    @property
    def checkable(self) -> bool:  # type: ignore[override]
        return self.dataset in (*ARITHMETIC, "word_ladder")

    def make(self, rng: random.Random) -> tuple[str, str]:
        with redirect_stdout(io.StringIO()):  # some of its tasks print
            entry = _source(self)[index := rng.randrange(len(_source(self)))]
        answer = "" if entry["answer"] is None else entry["answer"]
        return entry["question"], f"{answer} (entry {index})" if _verifier(self) == "entry" else answer

    def as_puzzle(self, problem: Problem) -> tuple[Puzzle, Problem] | None:
        """The same problem under tersely's own rules, where it has them."""
        if self.dataset == "word_ladder":
            start, end = _ends(problem.start)
            return WordLadder(), Problem(start.lower(), end.lower())
        return (GameOfX(), _game(problem.start)) if self.dataset in ARITHMETIC else None

    def canonical(self, problem: Problem) -> str:
        """One puzzle comes in several wordings, and with its numbers or words in any order."""
        puzzle = self.as_puzzle(problem)
        return puzzle[0].canonical(puzzle[1]) if puzzle else super().canonical(problem)

    def first_conclusion(self, problem: Problem, text: str, accepted: str | None) -> int | None:
        if puzzle := self.as_puzzle(problem):
            return puzzle[0].first_conclusion(puzzle[1], text, accepted)
        return super().first_conclusion(problem, text, accepted)

    def family(self, problem: Problem) -> str:
        puzzle = self.as_puzzle(problem)
        return puzzle[0].name if puzzle else super().family(problem)

    def read_problem(self, text: str, answer: str | Sequence[str] | None = None) -> Problem:
        self.canonical(problem := super().read_problem(text, answer))
        return problem

    def extract(self, text: str) -> str:
        """A tag's text is taken as it stands: here a full stop or a dollar sign can be part of the answer."""
        if tagged := TAG.findall(text):
            return hedged_answer(text) or tagged[-1].strip()
        return super().extract(text)

    def check(self, problem: Problem, answer: str) -> None:
        if self.dataset in ARITHMETIC:
            return GameOfX().check(_game(problem.start), answer)
        try:
            with redirect_stdout(io.StringIO()):
                return super().check(problem, answer)
        except (RuleError, GraderError):
            raise
        except Exception as error:  # several of its verifiers fail on text that is no answer at all
            raise RuleError(f"reasoning-gym could not read the answer ({type(error).__name__})") from None

    def matches(self, answer: str, gold: str, question: str) -> bool:
        source = _source(self)
        if self.dataset == "word_ladder":
            start, end = _ends(question)
            ends = {"start_word": start, "end_word": end, "word_length": len(start)}
            return source.score_answer(answer, {"metadata": ends}) == 1
        gold, index = ENTRY.fullmatch(gold).groups()  # type: ignore[union-attr]
        if self.dataset in MATHS:
            return same_answer(*(re.sub(r"\+ *C$", "", text).replace("**", "^") for text in (answer, gold)))
        if answer.split() == gold.split():
            return True
        if self.dataset == "fraction_simplification":  # theirs reads only the first fraction
            return re.findall(r"\d+", answer) == re.findall(r"\d+", gold) and same_answer(answer, gold)
        if (verifier := _verifier(self)) == "none":
            return ITEM.findall(answer) == ITEM.findall(gold)
        entry: Any = source[int(index)] if index else {"question": question, "answer": gold}
        if verifier == "entry" and (not index or entry["question"].split() != question.split()):
            raise GraderError(f"{self.spec} did not draw this problem, and cannot judge other answers to it")
        if self.dataset == "n_queens":
            return answer.split() in [board.split() for board in entry["metadata"]["valid_answers"]]
        return source.score_answer(answer, entry) == 1


@cache
def _source(task: Gym) -> Any:
    if not find_spec("reasoning_gym"):
        raise InputError("gym tasks need the 'gym' extra; run: pip install 'tersely[gym]'")
    from reasoning_gym.factory import DATASETS, create_dataset

    if task.dataset not in DATASETS or task.dataset == "composite":
        raise InputError(unknown("gym task", task.dataset, DATASETS.keys() - {"composite"}))
    size = FEW_ENTRIES if task.dataset in FEW else ENTRIES
    try:
        return create_dataset(task.dataset, seed=0, size=size, **dict(task.options))
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"task gym:{task.dataset} cannot take these settings: {error}") from None


@cache
def _verifier(task: Gym) -> str:
    """What its verifier needs: the "answer" or the whole "entry". It is "none" if it must not be run."""
    score = type(_source(task)).score_answer
    evaluates = EVALUATES.search(inspect.getsource(sys.modules[score.__module__]))
    unsafe = evaluates and task.dataset not in (*HARMLESS, "n_queens")
    if task.checkable or unsafe or task.dataset in LENIENT:
        return "none"
    return "entry" if "metadata" in inspect.getsource(score) else "answer"


def _game(question: str) -> Problem:
    statement = question.strip().partition("\n")[0]
    numbers = re.search(r"\d{1,9}(?:, \d{1,9})+", statement)
    if not (numbers and (target := re.search(r"\d{1,9}", statement.replace(numbers[0], "")))):
        raise InputError("its first line does not name the numbers and a target, as reasoning-gym's does")
    return Problem(tuple(sorted(map(int, numbers[0].split(",")))), (int(target[0]),))


def _ends(question: str) -> tuple[str, str]:
    if not (ends := re.search(r"'(\w+)' to '(\w+)'", question)):
        raise InputError("it does not name the ladder's two ends in quotes, as reasoning-gym's do")
    return ends[1], ends[2]
