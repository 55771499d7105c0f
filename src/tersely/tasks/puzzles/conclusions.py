"""Where prose first solves a puzzle. docs/audit.md states and measures these heuristics."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from tersely.core.errors import RuleError
from tersely.core.records import Problem
from tersely.tasks.conclusions import NEAR
from tersely.tasks.expressions import postfix

if TYPE_CHECKING:
    from tersely.tasks.puzzles.blocksworld import Blocksworld
    from tersely.tasks.puzzles.n_puzzle import NPuzzle
    from tersely.tasks.puzzles.word_ladder import WordLadder

# An expression that has an operator, and what it is said to equal.
EQUATION = re.compile(
    r"(?<![\d.])(-?[(\d][\d() ]{0,20}+[+\-−*/×÷][\d()+\-−*/×÷ ]{1,120}+)"
    r"(?:= *(-?\d{1,12}+)(?![.,]\d| *[-+*/×÷] *[(\d]))?"
)
DIGITS = re.compile(r"\d+")
PRIMES = [n for n in range(2, 100) if all(n % k for k in range(2, n))]
WAYS = 12  # of making one number, at most, are followed up
SIGNED = re.compile(r"(-?\d+) *([-+*/]) *(-?\d+)")
HANDLING = re.compile(
    r"\b(unstack|remov|tak|pick|stack|plac|put)(?:e|ing|ting)?\b[- ]?(?:up |down )?([^.\n;]{0,80})"
)
ARRIVES = re.compile(
    r"do it|should work|that works|achiev|satisfies|(?:that's|is) the (?:goal|plan)|done|solved"
    r"|(?:plan|steps) (?:is|are|would be|should be)|let me (?:check|verify)"
)
MOST_STATES = 200


def in_arithmetic(problem: Problem, text: str) -> int | None:
    """The first expression that makes the target from every number, perhaps through earlier results."""
    # Each number stands for a prime, so a choice of them is a product, and a legal one divides the whole.
    primes, target = dict(zip(dict.fromkeys(problem.start), PRIMES, strict=False)), problem.goal[0]
    numbers = math.prod(primes[number] for number in problem.start)
    stated: dict[int, dict[str, None]] = defaultdict(dict)

    def uses(expression: str, value: int, depth: int) -> Iterator[int]:
        if (operands := _operands(expression, value)) is None or not 1 < len(operands) <= len(problem.start):
            return
        for parts in itertools.islice(itertools.product(*(sources(n, depth) for n in operands)), WAYS**2):
            if numbers % (used := math.prod(parts)) == 0:
                yield used

    @cache
    def sources(value: int, depth: int) -> list[int]:
        earlier = reversed(list(stated.get(value, ()))[-WAYS:]) if depth else ()
        made = (used for expression in earlier for used in uses(expression, value, depth - 1))
        return list({*itertools.islice(made, WAYS), primes.get(value, 0)} - {0})

    depth, whole = min(len(problem.start) - 2, 4), len(problem.start)
    for match in EQUATION.finditer(text):
        expression, result = match.groups()
        value = int(result) if result else target
        worth_trying = value == target and (result or len(DIGITS.findall(expression)) == whole)
        if worth_trying and numbers in uses(expression, value, depth if result else 0):
            return match.start()
        if result and expression not in stated[value]:
            stated[value][expression] = None
            sources.cache_clear()
    return None


@lru_cache(maxsize=2**14)
def _operands(expression: str, value: int) -> list[int] | None:
    """The expression's numbers, if it really comes to that value."""
    text = re.sub(r"^\d+\)\s+", "", expression).strip(" (")
    text, signed = "(" * max(0, text.count(")") - text.count("(")) + text, SIGNED.fullmatch(text)
    try:
        terms = [int(signed[1]), int(signed[3]), signed[2]] if signed else postfix(text.removeprefix("-"))
        stack: list[Fraction] = []
        for term in terms:
            if isinstance(term, str):
                a, b = stack[-2:]
                stack[-2:] = [
                    a + b if term == "+" else a - b if term == "-" else a * b if term == "*" else a / b
                ]
            else:
                stack.append(Fraction(term))
    except (RuleError, ZeroDivisionError):
        return None
    return [term for term in terms if isinstance(term, int)] if stack == [value] else None


def words_named(task: WordLadder, problem: Problem, text: str, accepted: str) -> Iterator[tuple[int, str]]:
    """A word counts as real if the word list or the accepted answer has it."""
    vouched = set(re.findall(r"\w+", accepted.lower()))
    for match in re.finditer(rf"\b[^\W\d_]{{{len(problem.start)}}}\b", text):
        if len(word := match[0].lower()) == len(problem.start) and (word in vouched or task.knows(word)):
            yield match.start(), word


def boards_named(task: NPuzzle, problem: Problem, text: str) -> Iterator[tuple[int, bytes]]:
    for match in re.finditer(
        rf"(?<!\d)(?:\d{{1,3}}[\s,/\[\]]{{1,4}}){{{len(problem.start) - 1}}}\d{{1,3}}", text
    ):
        with suppress(RuleError):
            yield match.start(), task.read_state(match[0])


def linked(
    problem: Problem, named: Iterable[tuple[int, Any]], adjacent: Callable[[Any, Any], bool]
) -> int | None:
    """States named soon after one another, and one move apart, are linked until the start meets the goal."""
    groups = {state: {state} for state in (problem.start, problem.goal)}
    recent: deque = deque(maxlen=3)
    for offset, state in named:
        own = groups.setdefault(state, {state})
        for before in recent:
            if groups[before] is not own and adjacent(before, state):
                small, own = sorted((own, groups[before]), key=len)
                own |= small
                groups |= dict.fromkeys(small, own)
        if problem.goal in groups[problem.start]:
            return offset
        recent.append(state)
    return None


def in_actions(task: Blocksworld, problem: Problem, text: str) -> int | None:
    """Blocks are moved in an order that reaches the goal, and the text says soon after that it is there.

    Prose often leaves picking up and putting down unsaid, and calls the block in hand "it".
    """

    def follow(states: set, move: str) -> set:
        return {m.next_state for state in states for m in task.moves(state) if f"{m.text} ".startswith(move)}

    reached, names, held = {problem.start}, {*dict(problem.start), "it"}, ""
    lowered = text.encode("ascii", "replace").decode().lower()  # as long as the text
    at = 0
    while action := HANDLING.search(lowered, at):
        at, words = action.start(2), re.findall(r"\w+", action[2])[:9]
        blocks = [held if word == "it" else word for word in words if word in names]
        if not (blocks and names & set(words[:2])):
            continue
        held, ready = blocks[0], reached | follow(reached, "put-down")
        if action[1] in ("unstack", "remov", "tak", "pick"):
            after = follow(ready, f"unstack {held} ") | follow(ready, f"pick-up {held} ")
        elif len(blocks) > 1 and not {"down", "table"} & set(
            words[: words.index(blocks[1]) if blocks[1] in words else 9]
        ):
            after = follow(ready | follow(ready, "pick-up"), f"stack {held} {blocks[1]} ")
        else:
            after = follow(ready, f"put-down {held} ")
        arrived = any(task.solved(state, problem.goal) for state in after)
        if arrived and ARRIVES.search(lowered, at, at + 2 * NEAR):
            return action.start()
        reached |= after if len(reached) < MOST_STATES else set()
    return None
