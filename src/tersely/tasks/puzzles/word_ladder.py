"""Word Ladder: change one letter at a time, through real words, to reach the goal word."""

import itertools
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator
from spellchecker import SpellChecker

from tersely.core.errors import InputError, RuleError, quote
from tersely.core.records import Move, Problem
from tersely.tasks.puzzles import conclusions
from tersely.tasks.puzzles.base import Puzzle

MAX_LETTERS = 30


class WordLadder(Puzzle[str]):
    name = "word-ladder"
    example = "cold -> warm"
    move_pattern = r"letter +[0-9]{1,2} +to +[^\W\d_]|to +[^\W\d_]++"

    letters: int = Field(4, ge=2, le=MAX_LETTERS)
    max_letters: int | None = Field(None, ge=2, le=MAX_LETTERS)
    min_depth: int = Field(2, ge=1)
    max_depth: int = 6
    common: int = Field(1500, ge=2)
    words: str | None = None
    whole_words: bool = False  # a move names the next word, and a scratch model has a token for each

    @field_validator("words")
    @classmethod
    def _readable(cls, path: str | None) -> str | None:
        if path is not None:
            path = str(Path(path).expanduser().resolve())
            _word_list(path)
        return path

    @model_validator(mode="after")
    def _depths(self) -> Self:
        if self.min_depth > self.max_depth:
            raise ValueError("min_depth must be at most max_depth")
        if not self.lengths:
            raise ValueError("letters must be at most max_letters")
        return self

    @property
    def lengths(self) -> range:
        return range(self.letters, (self.max_letters or self.letters) + 1)

    def instructions(self) -> str:
        return "Change one letter at a time to turn the first word into the second. Every word must be real."

    def spelt_words(self) -> list[str]:
        return [word for n in self.lengths for word in _graph(self.words, n)] if self.whole_words else []

    def vocabulary(self) -> list[str]:
        alphabet = sorted({letter for n in self.lengths for letter in "".join(_graph(self.words, n))})
        return ["letter", "to", *map(str, range(1, self.lengths.stop)), *alphabet, *self.spelt_words()]

    def read_state(self, text: str) -> str:
        word = text.strip().lower()
        if not word.isalpha() or len(word) > MAX_LETTERS:
            raise RuleError(f"{quote(word)} is not a single word")
        return word

    def write_state(self, state: str) -> str:
        return state

    def knows(self, word: str) -> bool:
        return word in _word_list(self.words)

    def _real(self, word: str) -> str:
        if not self.knows(word):
            raise RuleError(f"{quote(word)} is not in the word list")
        return word

    def validate_problem(self, problem: Problem[str]) -> None:
        if len(self._real(problem.start)) != len(self._real(problem.goal)):
            raise RuleError("the two words differ in length")

    def outside(self, problem: Problem[str]) -> str | None:
        most = f" to {self.max_letters}" if self.max_letters else ""
        return None if len(problem.start) in self.lengths else f"words of {self.letters}{most} letters"

    def moves(self, state: str) -> Sequence[Move[str]]:
        return _by_word(self.words, state) if self.whole_words else _graph(self.words, len(state))[state]

    def write_outcome(self, move: Move[str]) -> str:
        return "" if self.whole_words else move.next_state

    def read_outcome(self, move: str, outcome: str) -> str:
        return self.read_state(outcome or _named_word(move))

    def apply(self, state: str, move: str) -> str:
        if word := _named_word(move):
            return self._step(state, word)
        _, place, _, letter = move.lower().split()
        if not 1 <= int(place) <= len(state):
            raise RuleError(f"{state!r} has no letter {place}")
        return self._step(state, state[: int(place) - 1] + letter + state[int(place) :])

    def _step(self, word: str, after: str) -> str:
        if len(after) != len(word):
            raise RuleError(f"{quote(after)} is not as long as {word!r}")
        if (changed := _hamming(word, after)) != 1:
            raise RuleError(f"{word!r} to {after!r} changes {changed} letters, not one")
        return self._real(after)

    def distance(self, state: str, goal: str) -> int | None:
        return _depths(self.words, goal).get(state)

    def heuristic(self, state: str, goal: str) -> float:
        return _hamming(state, goal)

    def canonical(self, problem: Problem[str]) -> str:
        return " ".join(sorted((problem.start, problem.goal)))

    def draw(self, rng: random.Random) -> Problem[str] | None:
        letters = rng.choice(self.lengths) if self.max_letters else self.letters
        ends = _commonest(self.words, letters, self.common)
        depth = rng.randint(self.min_depth, self.max_depth)
        # Trying again at the same depth keeps the depths uniform.
        for goal in rng.sample(ends, min(20, len(ends))):
            if starts := _starts(self.words, goal, self.common).get(depth):
                return Problem(rng.choice(starts), goal)
        return None

    def check(self, problem: Problem[str], answer: str) -> None:
        ladder = re.findall(r"[^\W\d_]+", answer.lower())
        if ladder[:1] != [problem.start]:
            ladder.insert(0, problem.start)
        for number, (word, after) in enumerate(itertools.pairwise(ladder), 1):
            try:
                self._step(word, after)
            except RuleError as error:
                raise RuleError(f"step {number}: {error}") from None
        if ladder[-1] != problem.goal:
            raise RuleError(f"the ladder ends at {ladder[-1]!r}, not at {problem.goal!r}")

    def first_conclusion(self, problem: Problem, text: str, accepted: str | None) -> int | None:
        words = conclusions.words_named(self, problem, text, accepted or "")
        return conclusions.linked(problem, words, lambda a, b: self.heuristic(a, b) == 1)

    def plain_answer(self, problem: Problem[str], path: Sequence[Move[str]]) -> str:
        return " ".join([problem.start, *(move.next_state for move in path)])


def _named_word(move: str) -> str:
    first, *rest = move.lower().split()
    return rest[0] if first == "to" else ""


@lru_cache(maxsize=2**15)
def _by_word(path: str | None, word: str) -> list[Move[str]]:
    return [Move(f"to {after}", after) for _, after in _graph(path, len(word))[word]]


def _hamming(word: str, other: str) -> int:
    return sum(a != b for a, b in zip(word, other, strict=True))


@lru_cache(maxsize=4)
def _word_list(path: str | None) -> dict[str, None]:
    """An ordered set: the commonest words first, or a file's words in its own order."""
    if path is None:
        counts = SpellChecker(language="en").word_frequency.dictionary
        words = sorted(counts, key=lambda word: (-counts[word], word))
    else:
        try:
            words = re.split(r"[\s,;\"]+", Path(path).read_text(encoding="utf-8-sig").lower())
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot read the word list {path} ({error}); give a UTF-8 file") from None
    return dict.fromkeys(word for word in words if word.isalpha())


@lru_cache(maxsize=32)
def _graph(path: str | None, letters: int) -> dict[str, list[Move[str]]]:
    graph: dict[str, list[Move[str]]] = {word: [] for word in _word_list(path) if len(word) == letters}
    for place in range(letters):
        alike = defaultdict(list)
        for word in graph:
            alike[word[:place] + word[place + 1 :]].append(Move(f"letter {place + 1} to {word[place]}", word))
        for moves in alike.values():
            for one, other in itertools.permutations(moves, 2):
                graph[one.next_state].append(other)
    return graph


@lru_cache(maxsize=2048)
def _depths(path: str | None, goal: str) -> dict[str, int]:
    graph, depths, queue = _graph(path, len(goal)), {goal: 0}, [goal]
    for word in queue:
        for _, after in graph[word]:
            if after not in depths:
                depths[after] = depths[word] + 1
                queue.append(after)
    return depths


@lru_cache(maxsize=8)
def _commonest(path: str | None, letters: int, count: int) -> list[str]:
    return [word for word, moves in _graph(path, letters).items() if moves][:count]


@lru_cache(maxsize=2048)
def _starts(path: str | None, goal: str, common: int) -> dict[int | None, list[str]]:
    """Common words by their distance from the goal."""
    depths, starts = _depths(path, goal), defaultdict(list)
    for word in _commonest(path, len(goal), common):
        starts[depths.get(word)].append(word)
    return starts
