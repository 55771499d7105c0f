"""Where prose first concludes the right answer. docs/audit.md states and measures these heuristics."""

import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from tersely.core.errors import RuleError
from tersely.core.records import Problem
from tersely.tasks import Task
from tersely.tasks.expressions import postfix
from tersely.tasks.gym import Gym
from tersely.tasks.maths import NUMBER
from tersely.tasks.puzzles.blocksworld import Blocksworld
from tersely.tasks.puzzles.game_of_x import GameOfX
from tersely.tasks.puzzles.n_puzzle import NPuzzle
from tersely.tasks.puzzles.word_ladder import WordLadder
from tersely.tasks.question import accepted_answers

NEAR = 200  # characters in which to look for the rest of a sentence
SENTENCE_END = re.compile(r"[.!?](?=\s|$)|\n")
FILLER = r"[\s:*$\\(\[{\"']*+"
DECLARES = re.compile(
    rf"(?:(?:answer|result|solution)\b[^.\n\d]{{0,30}}?(?:\bis|\bbe|\bas|\bwas|'s|:|>)|boxed|####|\bA:)"
    rf"(?:{FILLER}(?:indeed|just|still|probably|option|choice|text))*{FILLER}$",
    re.IGNORECASE,
)
CONCLUDES = re.compile(r"\b(?:so|therefore|thus|hence|total|altogether|finally|which means)\b", re.IGNORECASE)
DOUBTS = re.compile(r"\b(?:not|if|whether|suppose|assume|unless)\b|n't\b", re.IGNORECASE)
LOOKS_BACK = re.compile(
    r"wait|check|verify|confirm|make sure|alternatively|answer|hmm|another", re.IGNORECASE
)
ANY_NUMBER = re.compile(NUMBER)
RESULT = re.compile(rf"= *\$?({NUMBER})(?! *[-+*/×÷\d])")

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


def first_conclusion(task: Task, problem: Problem, text: str, accepted: str | None) -> int | None:
    """The offset of the answer, or of the move that completes it. `accepted` is a right final answer."""
    if isinstance(task, Gym) and (puzzle := task.as_puzzle(problem)):
        task, problem = puzzle
    if isinstance(task, GameOfX):
        return _in_arithmetic(problem, text)
    if isinstance(task, WordLadder):
        return _linked(
            problem, _words(task, problem, text, accepted or ""), lambda a, b: task.heuristic(a, b) == 1
        )
    if isinstance(task, NPuzzle):
        return _linked(
            problem, _boards(task, problem, text), lambda a, b: any(m.next_state == b for m in task.moves(a))
        )
    if isinstance(task, Blocksworld):
        return _in_actions(task, problem, text)
    golds = accepted_answers(gold) if (gold := task.gold(problem)) else []
    found = [_in_words(problem.start, each, text, accepted is not None) for each in golds]
    return min((at for at in found if at is not None), default=None)


def sentence_end(text: str, at: int) -> int:
    return end.end() if (end := SENTENCE_END.search(text, at)) else len(text)


def _in_words(question: str, gold: str, text: str, correct: bool) -> int | None:
    """The gold answer counts where it is declared, or ends a calculation that the text then rests on."""
    numeric = bool(ANY_NUMBER.fullmatch(gold))
    given = set(ANY_NUMBER.findall(question))
    for mention in _mentions(gold).finditer(text):
        start, end = mention.span()
        if start and (
            text[start - 1].isalnum()
            or re.fullmatch(r"\d[.,/]|[\s=$][-−]|.\^", text[max(0, start - 2) : start])
        ):
            continue
        before = SENTENCE_END.split(text[max(0, start - NEAR) : start].rstrip())[-1]
        after = text[end : sentence_end(text[end : end + NEAR], 0) + end]
        if DOUBTS.search(before[-40:]) or re.match(r"\s*(?:[-+*/×÷^]|\\times|\\cdot|or\b)\s*\$?[\d(]", after):
            continue
        if DECLARES.search(before):
            return start
        if len(gold) == 1 and not numeric:  # a lone letter turns up everywhere
            continue
        yields = CONCLUDES.search(before) or (correct and "=" in before[-6:])
        if not yields or re.search(r"\d|\?$", after):
            continue
        # A result that is only a stage on the way is followed by a calculation of something new.
        following = text[end : end + 2 * NEAR]
        onward = next(
            (m for m in RESULT.finditer(following) if m[1] != mention[0] and m[1] not in given), None
        )
        if not onward or LOOKS_BACK.search(following, 0, onward.start()):
            return start
    return None


@lru_cache(maxsize=2**10)
def _mentions(gold: str) -> re.Pattern[str]:
    """The spellings of an answer. What precedes one is checked apart, which makes the search far quicker."""
    plain = re.sub(r"\\(?:left|right|[!,; ])", "", gold.partition(" (entry")[0])
    spellings = {
        plain,
        plain.replace(r"\frac", r"\dfrac"),
        re.sub(r"\\d?frac\{(\w+)\}\{(\w+)\}", r"\1/\2", plain),
    }
    if re.fullmatch(r"-?[\d,]{1,30}(?:\.0+)?", plain) and (digits := re.sub(r",|\.0+", "", plain)).strip("-"):
        either = "|".join(map(re.escape, {digits, f"{int(digits):,}"}))
        return re.compile(rf"(?:{either})(?:\.0+)?(?!\w|[.,/]\d)")
    loose = (" ?".join(map(re.escape, each.replace(" ", "")[:200])) for each in spellings)
    return re.compile(rf"(?:{'|'.join(loose)})(?!\w)", re.IGNORECASE if len(plain) > 1 else 0)


def _in_arithmetic(problem: Problem, text: str) -> int | None:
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


def _words(task: WordLadder, problem: Problem, text: str, accepted: str) -> Iterator[tuple[int, str]]:
    """A word counts as real if the word list or the accepted answer has it."""
    vouched = set(re.findall(r"\w+", accepted.lower()))
    for match in re.finditer(rf"\b[^\W\d_]{{{len(problem.start)}}}\b", text):
        if len(word := match[0].lower()) == len(problem.start) and (word in vouched or task.knows(word)):
            yield match.start(), word


def _boards(task: NPuzzle, problem: Problem, text: str) -> Iterator[tuple[int, bytes]]:
    for match in re.finditer(
        rf"(?<!\d)(?:\d{{1,3}}[\s,/\[\]]{{1,4}}){{{len(problem.start) - 1}}}\d{{1,3}}", text
    ):
        with suppress(RuleError):
            yield match.start(), task.read_state(match[0])


def _linked(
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


def _in_actions(task: Blocksworld, problem: Problem, text: str) -> int | None:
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
        if any(task.solved(state, problem.goal) for state in after) and ARRIVES.search(
            lowered, at, at + 2 * NEAR
        ):
            return action.start()
        reached |= after if len(reached) < MOST_STATES else set()
    return None
