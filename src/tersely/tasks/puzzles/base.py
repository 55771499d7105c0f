"""What a planning task provides, and everything that follows from that."""

import random
import re
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import ClassVar, Generic

from tersely.core.errors import InputError, RuleError, SolverLimit, quote
from tersely.core.records import Form, Move, Problem, State, Trace, Verdict
from tersely.tasks.answers import unmarked_answers
from tersely.tasks.base import Task
from tersely.tasks.puzzles import verdicts
from tersely.tasks.puzzles.forms import LINES, describe
from tersely.tasks.puzzles.replay import replay
from tersely.tasks.puzzles.solver import PuzzleSolver

MAX_PROBLEM_CHARACTERS = 2_000
ARROW = re.compile("->|→|=>")


class Puzzle(Task, Generic[State]):
    """A planning task: rules that a trace can be replayed against, and a solver."""

    unit = "steps"
    checkable = True
    example: ClassVar[str]
    move_pattern: ClassVar[str]  # a regular expression for the text of a move, legal or not
    choice_end: ClassVar[str] = "\n"  # from this character on, a move is dictated by the rules

    @abstractmethod
    def vocabulary(self) -> list[str]:
        """The words that a scratch model should have as single tokens."""

    def spelt_words(self) -> list[str]:
        """Those of them whose letters matter, and which the model should know how to spell from the start."""
        return []

    @abstractmethod
    def read_state(self, text: str) -> State:
        """Parse a state, or raise RuleError."""

    @abstractmethod
    def write_state(self, state: State) -> str: ...

    @abstractmethod
    def validate_problem(self, problem: Problem[State]) -> None:
        """Raise RuleError unless the two states make a well-formed problem."""

    @abstractmethod
    def moves(self, state: State) -> Sequence[Move[State]]:
        """The moves that the solver and explorers consider, in a fixed order."""

    @abstractmethod
    def apply(self, state: State, move: str) -> State:
        """The state after a move that matches `move_pattern`, or raise RuleError."""

    @abstractmethod
    def distance(self, state: State, goal: State) -> int | None:
        """The fewest moves to the goal, or None if there is no way. May raise SolverLimit."""

    @abstractmethod
    def heuristic(self, state: State, goal: State) -> float:
        """A cheap guess at how far the goal is."""

    @abstractmethod
    def plain_answer(self, problem: Problem[State], path: Sequence[Move[State]]) -> str: ...

    def unmarked_answers(self, text: str) -> list[str]:
        """Readings of a final text that marks no answer."""
        return unmarked_answers(text)

    @property
    def solver(self) -> PuzzleSolver:
        return PuzzleSolver(self)

    def write_prompt(self, problem: Problem, form: Form | None, instructed: bool = True) -> str:
        rules = f"{self.instructions()} {describe(form)}" if form else self.instructions()
        return f"{rules}\n" * instructed + f"{self.write_problem(problem)}\n"

    def judge_finished(self, problem: Problem, response: str, trace: Trace) -> Verdict:
        return verdicts.judge_finished(self, problem, response, trace)

    def claimed_answer(self, problem: Problem, response: str) -> str:
        return verdicts.claimed_answer(self, problem, response)

    def read_trace(self, problem: Problem, response: str) -> Trace:
        return replay(self, problem, response)

    def step_lines(self, form: Form) -> int:
        return LINES[form]

    def find_problem(self, message: str) -> Problem:
        """The last line that has an arrow, so that a client may put instructions around it."""
        return self.read_problem(next(filter(ARROW.search, reversed(message.splitlines())), message))

    def family(self, problem: Problem) -> str:
        return self.name

    def solved(self, state: State, goal: State) -> bool:
        return state == goal

    def solvable(self, problem: Problem[State]) -> bool:
        return self.distance(problem.start, problem.goal) is not None

    def choice(self, move: str) -> str:
        """The part of a move's text that a player chooses."""
        return move.partition(self.choice_end)[0]

    def write_outcome(self, move: Move[State]) -> str:
        """What the compact form writes after a move."""
        return self.write_state(move.next_state)

    def read_outcome(self, move: str, outcome: str) -> State:
        return self.read_state(outcome)

    def write_problem(self, problem: Problem[State]) -> str:
        return f"{self.write_state(problem.start)} -> {self.write_state(problem.goal)}"

    def read_problem(self, text: str, answer: str | None = None) -> Problem[State]:
        """Parse `start -> goal`, refusing a problem that is malformed or known to be unsolvable."""
        try:
            if len(text) > MAX_PROBLEM_CHARACTERS:
                raise RuleError(f"it is over {MAX_PROBLEM_CHARACTERS:,} characters long")
            sides = ARROW.split(text)
            if len(sides) != 2:
                raise RuleError("it needs one '->' between the start and the goal")
            problem = Problem(self.read_state(sides[0]), self.read_state(sides[1]))
            self.validate_problem(problem)
            if self.solved(problem.start, problem.goal):
                raise RuleError("the start is already the goal")
        except RuleError as error:
            raise InputError(
                f"{quote(text)} is not a {self.name} problem: {error}. Write it like {self.example!r}"
            ) from None
        try:
            if not self.solvable(problem):
                raise InputError(f"{quote(text)} is unsolvable under the rules of {self.spec}")
        except SolverLimit:
            pass  # too large to decide, and an answer can still be checked
        return problem

    def bulk(self, state: State) -> float:
        """How unwieldy a state is. The solver prefers solutions that keep this low."""
        return 0

    def good_moves(self, state: State, goal: State) -> Sequence[Move[State]]:
        """Every move that starts a shortest solution."""
        return _good_moves(self, state, goal)[0]

    def easy_moves(self, state: State, goal: State) -> Sequence[Move[State]]:
        """The least bulky third of the good moves. A small model learns these far sooner than all of them."""
        return _good_moves(self, state, goal)[1]

    def tempting_moves(self, state: State) -> Sequence[Move[State]]:
        """The least bulky third of all moves. They look like the solver's, but know nothing of the goal."""
        return _tempting_moves(self, state)

    def solve(self, problem: Problem[State], rng: random.Random) -> list[Move[State]]:
        """One of the shortest solutions; empty if there is none."""
        path, state = [], problem.start
        while moves := self.easy_moves(state, problem.goal):
            path.append(rng.choice(moves))
            state = path[-1].next_state
        return path


@lru_cache(maxsize=2**18)
def _good_moves(task: Puzzle, state: Hashable, goal: Hashable) -> tuple[list[Move], list[Move]]:
    distance = task.distance(state, goal)
    moves = task.moves(state) if distance else ()
    good = [move for move in moves if distance and task.distance(move.next_state, goal) == distance - 1]
    return good, _least_bulky(task, good)


@lru_cache(maxsize=2**15)
def _tempting_moves(task: Puzzle, state: Hashable) -> list[Move]:
    return _least_bulky(task, task.moves(state))


def _least_bulky(task: Puzzle, moves: Sequence[Move]) -> list[Move]:
    bulks = [task.bulk(move.next_state) for move in moves]
    lowest = sorted(bulks)[: max(1, len(moves) // 3)]
    return [move for move, bulk in zip(moves, bulks, strict=True) if bulk <= lowest[-1]]
