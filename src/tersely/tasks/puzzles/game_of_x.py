"""Game of X: combine every number once, with + - * /, to make the target."""

import itertools
import math
import random
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

from pydantic import Field, model_validator

from tersely.core.errors import RuleError, SolverLimit, quote
from tersely.core.records import Move, Problem
from tersely.tasks.base import Split
from tersely.tasks.expressions import OPERATORS, postfix
from tersely.tasks.puzzles import conclusions
from tersely.tasks.puzzles.base import Puzzle

Number = int | Fraction
Numbers = tuple[Number, ...]  # sorted

MAX_NUMBERS = 20
MAX_INPUT = 10**9
EXACT_UP_TO = 5  # larger hands are reduced, move by move, to hands of this size
SEARCH_BUDGET = 300  # such hands
NUMBER = r"-?[0-9]{1,200}(?:/[0-9]{1,200})?"
# A fraction has no spaces around its slash, so next to one a division must have them.
MOVE = re.compile(rf"({NUMBER}) *([-+*/×x·÷−]) *({NUMBER}) *= *({NUMBER})")


class Rules(NamedTuple):
    fractions: bool
    negatives: bool
    ceiling: int | None


class GameOfX(Puzzle[Numbers]):
    name = "game-of-x"
    example = "4 9 10 13 -> 24"
    move_pattern = MOVE.pattern.replace("(?:", "(").replace("(", "(?:")
    choice_end = "="

    numbers: int = Field(4, ge=2, le=MAX_NUMBERS)
    low: int = Field(1, ge=0)
    high: int = Field(13, le=MAX_INPUT)
    target_low: int = Field(1, ge=0)
    target_high: int = Field(100, le=MAX_INPUT)
    fractions: bool = True
    negatives: bool = True
    ceiling: int | None = Field(None, ge=1)
    unseen: str = Field("", pattern=r"^[0-9 ]*$", coerce_numbers_to_str=True)  # targets, kept for the test

    @model_validator(mode="after")
    def _ranges(self) -> Self:
        if self.low > self.high or self.target_low > self.target_high:
            raise ValueError("low must be at most high, and target_low at most target_high")
        if self.ceiling is not None and self.ceiling < max(self.high, self.target_high):
            raise ValueError("ceiling must be at least high and target_high")
        return self

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.fractions, self.negatives, self.ceiling)

    def relaxed(self) -> Self:
        return type(self)()

    def split(self, problem: Problem[Numbers], named: bool = False) -> Split:
        return "test" if str(problem.goal[0]) in self.unseen.split() else super().split(problem, named)

    def instructions(self) -> str:
        return (
            "Combine the numbers with + - * / to make the target, using each exactly once."
            + ("" if self.fractions else " Every division must be exact.")
            + ("" if self.negatives else " No result may be negative.")
        )

    def vocabulary(self) -> list[str]:
        return [*"+-*/=", *map(str, range(min(self.ceiling or 999, 999) + 1))]

    def read_state(self, text: str) -> Numbers:
        words = text.replace(",", " ").strip(" \t\r\n[]()").split()
        if not 1 <= len(words) <= MAX_NUMBERS:
            raise RuleError(f"a state has 1 to {MAX_NUMBERS} numbers")
        return tuple(sorted(map(_number, words)))

    def write_state(self, state: Numbers) -> str:
        return " ".join(map(str, state))

    def validate_problem(self, problem: Problem[Numbers]) -> None:
        if len(problem.start) < 2 or len(problem.goal) != 1:
            raise RuleError("it needs at least two numbers and one target")
        if not all(isinstance(n, int) and 0 <= n <= MAX_INPUT for n in problem.start + problem.goal):
            raise RuleError(f"the numbers must be whole, from 0 to {MAX_INPUT:,}")

    def outside(self, problem: Problem[Numbers]) -> str | None:
        if (
            len(problem.start) == self.numbers
            and self.low <= problem.start[0] <= problem.start[-1] <= self.high
            and self.target_low <= problem.goal[0] <= self.target_high
        ):
            return None
        return (
            f"{self.numbers} numbers from {self.low} to {self.high} "
            f"and a target from {self.target_low} to {self.target_high}"
        )

    def moves(self, state: Numbers) -> Sequence[Move[Numbers]]:
        return _moves(state, self.rules)

    def apply(self, state: Numbers, move: str) -> Numbers:
        left, operator, right, claimed = _read_move(move)
        rest = list(state)
        for operand in (left, right):
            if operand not in rest:
                raise RuleError(f"{operand} is not among the numbers left ({self.write_state(state)})")
            rest.remove(operand)
        result = self._compute(left, operator, right)
        if result != claimed:
            raise RuleError(f"{left} {operator} {right} is {result}, not {claimed}")
        return tuple(sorted([*rest, result]))

    def _compute(self, left: Number, operator: str, right: Number) -> Number:
        if operator == "/" and right == 0:
            raise RuleError(f"{left} / 0 divides by zero")
        result = _operate(left, operator, right)
        if not (self.fractions or isinstance(result, int)):
            raise RuleError(f"{left} / {right} is not a whole number")
        if result < 0 and not self.negatives:
            raise RuleError(f"{left} {operator} {right} is negative")
        return result

    def write_outcome(self, move: Move[Numbers]) -> str:
        """Only the untouched numbers: the move itself ends with the new one."""
        rest = list(move.next_state)
        rest.remove(_read_move(move.text)[3])
        return self.write_state(tuple(rest))

    def read_outcome(self, move: str, outcome: str) -> Numbers:
        return tuple(sorted([*(self.read_state(outcome) if outcome else ()), _read_move(move)[3]]))

    def distance(self, state: Numbers, goal: Numbers) -> int | None:
        return len(state) - 1 if _reaches(state, goal[0], self.rules) else None

    def solvable(self, problem: Problem[Numbers]) -> bool:
        # The ceiling keeps made problems and traces small; it is no rule of the game.
        return _reaches(problem.start, problem.goal[0], self.rules._replace(ceiling=None))

    def bulk(self, state: Numbers) -> float:
        return sum([abs(number.numerator) * number.denominator for number in state])

    def heuristic(self, state: Numbers, goal: Numbers) -> float:
        """How near the goal a number is now, or is after one more move."""
        rules, target = self.rules, goal[0]
        miss = min(
            [_miss(a, b, target, rules) for a, b in itertools.combinations(state, 2)], default=math.inf
        )
        return miss if miss < math.inf else min(abs(float(number - target)) for number in state)

    def draw(self, rng: random.Random) -> Problem[Numbers] | None:
        start = tuple(sorted(rng.randint(self.low, self.high) for _ in range(self.numbers)))
        target = rng.randint(self.target_low, self.target_high)
        if len(start) == 3 and not _may_reach(start, target, self.rules):
            return None
        try:
            return Problem(start, (target,)) if _reaches(start, target, self.rules) else None
        except SolverLimit:
            return None

    def check(self, problem: Problem[Numbers], answer: str) -> None:
        target = problem.goal[0]
        sides = [side.strip() for side in answer.split("=")]
        if len(sides) == 2 and sides[0] == str(target):
            sides.reverse()
        terms = postfix(sides[0])
        used = tuple(sorted(term for term in terms if isinstance(term, int)))
        if used != problem.start:
            raise RuleError(
                f"it uses {quote(self.write_state(used))}, but must use each of "
                f"{self.write_state(problem.start)} exactly once"
            )
        stack: list[Number] = []
        for term in terms:
            if isinstance(term, str):
                stack[-2:] = [self._compute(stack[-2], term, stack[-1])]
            else:
                stack.append(term)
        if stack[0] != target:
            raise RuleError(f"it comes to {stack[0]}, not {target}")
        if len(sides) > 1 and sides[-1] != str(target):
            raise RuleError(f"it claims {quote(sides[-1])}, not {target}")

    def first_conclusion(self, problem: Problem, text: str, accepted: str | None) -> int | None:
        return conclusions.in_arithmetic(problem, text)

    def plain_answer(self, problem: Problem[Numbers], path: Sequence[Move[Numbers]]) -> str:
        made = [(number, str(number)) for number in problem.start]

        def take(number: Number) -> str:
            return made.pop([value for value, _ in made].index(number))[1]

        for move in path:
            left, operator, right, result = _read_move(move.text)
            made.append((result, f"({take(left)} {operator} {take(right)})"))
        return made[0][1][1:-1]


@lru_cache(maxsize=2**12)
def _number(word: str) -> Number:
    if not re.fullmatch(NUMBER, word) or re.search("/0+$", word):
        raise RuleError(f"{quote(word)} is not a number")
    return _simplest(Fraction(word))


def _simplest(number: Number) -> Number:
    """Whole numbers stay ints, which are many times faster than Fractions."""
    return number.numerator if number.denominator == 1 else number


@lru_cache(maxsize=2**15)
def _read_move(move: str) -> tuple[Number, str, Number, Number]:
    match = MOVE.fullmatch(move)
    if not match:
        raise RuleError(f"{quote(move)} is not a move like '13 - 9 = 4'")
    return _number(match[1]), match[2].translate(OPERATORS), _number(match[3]), _number(match[4])


def _operate(left: Number, operator: str, right: Number) -> Number:
    if operator == "/":
        return left // right if left % right == 0 else Fraction(left, right)
    return _simplest(left + right if operator == "+" else left - right if operator == "-" else left * right)


@lru_cache(maxsize=2**15)
def _pair(a: Number, b: Number, rules: Rules) -> list[tuple[Number, str, Number, Number]]:
    """Every allowed `left operator right = result` on two numbers."""
    small, large = (a, b) if a < b else (b, a)
    options = [(large, "+", small), (large, "-", small), (large, "*", small)]
    if small and (rules.fractions or large % small == 0):
        options.append((large, "/", small))
    if small != large and rules.negatives:
        options.append((small, "-", large))
    if small != large and large and (rules.fractions or (small < 0 and small % large == 0)):
        options.append((small, "/", large))
    made = [(*option, _operate(*option)) for option in options]
    return [each for each in made if rules.ceiling is None or -rules.ceiling <= each[3] <= rules.ceiling]


@lru_cache(maxsize=2**16)
def _miss(a: Number, b: Number, target: Number, rules: Rules) -> float:
    return min((abs(float(result - target)) for *_, result in _pair(a, b, rules)), default=math.inf)


@lru_cache(maxsize=2**15)
def _moves(state: Numbers, rules: Rules) -> tuple[Move[Numbers], ...]:
    moves = {}
    for i, j in itertools.combinations(range(len(state)), 2):
        rest = state[:i] + state[i + 1 : j] + state[j + 1 :]
        for left, operator, right, result in _pair(state[i], state[j], rules):
            text = f"{left} {operator} {right} = {result}"
            moves[text] = Move(text, tuple(sorted((*rest, result))))
    return tuple(moves.values())


@lru_cache(maxsize=2**15)
def _halves(numbers: Numbers) -> tuple[tuple[Numbers, Numbers], ...]:
    """Every way to share the numbers between a last operation's two sides, the smaller side first."""
    halves: list[tuple[Numbers, Numbers]] = []
    for size in range(1, len(numbers) // 2 + 1):
        rests = reversed(list(itertools.combinations(numbers, len(numbers) - size)))  # each is the complement
        halves += zip(itertools.combinations(numbers, size), rests, strict=True)
    return tuple({(few, many) for few, many in halves if len(few) < len(many) or few <= many})


@lru_cache(maxsize=2**14)
def _values(numbers: Numbers, rules: Rules) -> frozenset[Number]:
    """Everything that all of the numbers can make together."""
    if len(numbers) == 1:
        return frozenset(numbers)
    made: list[Number] = []
    for few, many in _halves(numbers):
        others = _values(many, rules)
        for a in _values(few, rules):
            for b in others:
                made += _results(a, b, rules) if a < b else _results(b, a, rules)
    return frozenset(made)


@lru_cache(maxsize=2**17)
def _results(a: Number, b: Number, rules: Rules) -> tuple[Number, ...]:
    """Plain tuples are small, and cost the garbage collector nothing, so many more of these can be kept."""
    return tuple([each[3] for each in _pair(a, b, rules)])


@lru_cache(maxsize=2**18)
def _reaches(numbers: Numbers, target: Number, rules: Rules) -> bool:
    if len(numbers) == 3 and rules.fractions and not _may_reach(numbers, target, rules):
        return False
    if len(numbers) <= 3:
        return target in _values(numbers, rules)
    if len(numbers) <= EXACT_UP_TO:
        for few, many in _halves(numbers):
            others = _values(many, rules)
            for b in (
                others if not target and 0 in _values(few, rules) else others & _partners(few, target, rules)
            ):
                if any(
                    made[3] == target for a in _values(few, rules) for made in _pair(a, _simplest(b), rules)
                ):
                    return True
        return False
    for tried, hand in enumerate(_reductions(numbers, rules, set())):
        if tried == SEARCH_BUDGET:
            raise SolverLimit(f"the solver gave up on {len(numbers)} numbers; use fewer or smaller ones")
        if _reaches(hand, target, rules):
            return True
    return False


def _may_reach(three: Numbers, target: Number, rules: Rules) -> bool:
    """A quick way to turn down most hands. It pays where they are large or fractional, and seldom recur."""
    a, b, c = three
    return not target or not all(
        _partners((last,), target, rules).isdisjoint(_results(*pair, rules))
        for last, pair in ((a, (b, c)), (b, (a, c)), (c, (a, b)))
    )


@lru_cache(maxsize=2**14)
def _partners(few: Numbers, target: Number, rules: Rules) -> frozenset[Number]:
    """Solve for what the other numbers must make. It leaves out that 0 times anything is 0."""
    needed: list[Number] = []
    for a in _values(few, rules):
        needed += target - a, target + a, a - target, target * a
        for top, bottom in ((target, a), (a, target)):
            if bottom and (rules.fractions or top % bottom == 0):
                needed.append(_operate(top, "/", bottom))
    return frozenset(needed)


def _reductions(numbers: Numbers, rules: Rules, seen: set[Numbers]) -> Iterator[Numbers]:
    """Hands of EXACT_UP_TO numbers that these can become; small whole ones, which reach the most, first."""
    if len(numbers) == EXACT_UP_TO:
        yield numbers
        return
    states = {move.next_state for move in _moves(numbers, rules)} - seen
    seen |= states
    for state in sorted(states, key=lambda s: (sum(abs(float(n - 5)) + 99 * n.denominator for n in s), s)):
        yield from _reductions(state, rules, seen)
