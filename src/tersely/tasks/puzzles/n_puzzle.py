"""N-Puzzle: slide the blank, written 0, until the board matches the goal."""

import heapq
import math
import random
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Self

from pydantic import Field, model_validator

from tersely.core.errors import RuleError, SolverLimit, quote
from tersely.core.records import Move, Problem
from tersely.tasks.puzzles import conclusions
from tersely.tasks.puzzles.base import Puzzle

Board = bytes  # row by row

MAX_SIZE = 16
PERIMETER = 100_000  # boards; past this no further layer is added, but the 3x3 puzzle is always whole
SEARCH_BUDGET = 100_000  # boards expanded outside the perimeter
DIRECTIONS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
SPELLINGS = {spelling: name for name in DIRECTIONS for spelling in (name, name[0])}


class NPuzzle(Puzzle[Board]):
    name = "n-puzzle"
    example = "3 1 2 6 4 5 7 0 8 -> 0 1 2 3 4 5 6 7 8"
    move_pattern = "up|down|left|right"

    size: int = Field(3, ge=2, le=MAX_SIZE)
    min_depth: int = Field(4, ge=1)
    max_depth: int = Field(12, le=80)
    scramble: int = Field(0, ge=0, le=10_000)

    @model_validator(mode="after")
    def _depths(self) -> Self:
        if self.min_depth > self.max_depth:
            raise ValueError("min_depth must be at most max_depth")
        if self.max_depth > (deepest := {2: 6, 3: 31}.get(self.size, self.max_depth)):
            raise ValueError(f"no board of size {self.size} is over {deepest} moves deep; lower max_depth")
        return self

    def instructions(self) -> str:
        return (
            "The square board is written row by row, and 0 is the blank. "
            "Move the blank up, down, left or right until the board matches the goal."
        )

    def vocabulary(self) -> list[str]:
        return [*DIRECTIONS, *map(str, range(self.size**2))]

    def read_state(self, text: str) -> Board:
        words = re.findall(r"[^\s,/\[\]()]+", text)
        side = math.isqrt(len(words))
        if side * side != len(words) or not 2 <= side <= MAX_SIZE:
            raise RuleError(f"{len(words)} tiles do not make a square board of side 2 to {MAX_SIZE}")
        if set(words) != set(map(str, range(len(words)))):
            raise RuleError(f"a board holds each of 0 to {len(words) - 1} once")
        return bytes(map(int, words))

    def write_state(self, state: Board) -> str:
        return " ".join(map(str, state))

    def validate_problem(self, problem: Problem[Board]) -> None:
        if len(problem.start) != len(problem.goal):
            raise RuleError("the two boards differ in size")

    def outside(self, problem: Problem[Board]) -> str | None:
        usual = problem.goal == bytes(range(self.size**2))
        return None if usual else f"{self.size}x{self.size} boards whose goal is 0 1 2 ... in order"

    def moves(self, state: Board) -> Sequence[Move[Board]]:
        return [Move(*slide) for slide in _slides(state)]

    def apply(self, state: Board, move: str) -> Board:
        for direction, board in _slides(state):
            if direction == move.lower():
                return board
        raise RuleError(f"{move} takes the blank off the board {self.write_state(state)}")

    def solvable(self, problem: Problem[Board]) -> bool:
        return _parity(problem.start) == _parity(problem.goal)

    def distance(self, state: Board, goal: Board) -> int | None:
        return _distance(*_relabel(state, goal))

    def heuristic(self, state: Board, goal: Board) -> float:
        return _manhattan(state, goal)

    def canonical(self, problem: Problem[Board]) -> str:
        """The same whatever the tiles are called, and in either direction."""
        start, goal = min(_relabel(problem.start, problem.goal), _relabel(problem.goal, problem.start))
        return self.write_problem(Problem(start, goal))

    def draw(self, rng: random.Random) -> Problem[Board] | None:
        goal = bytes(range(self.size**2))
        if self.scramble:
            board = goal
            for _ in range(rng.randint(self.scramble * 4 // 5, self.scramble * 6 // 5)):
                board = rng.choice(self.moves(board)).next_state
            return None if board == goal else Problem(board, goal)
        depth = rng.randint(self.min_depth, self.max_depth)
        layers = _perimeter(goal)[1]
        # Trying again at the same depth keeps the depths uniform.
        for _ in range(100):
            board = rng.choice(layers[min(depth, len(layers) - 1)])
            for reached in range(len(layers), depth + 1):
                deeper = [after for _, after in _slides(board) if _distance(after, goal) == reached]
                if not deeper:
                    break
                board = rng.choice(deeper)
            else:
                return Problem(board, goal)
        return None

    def check(self, problem: Problem[Board], answer: str) -> None:
        board = problem.start
        for number, word in enumerate(re.findall(r"[^\s,;>→'\"\[\]()-]+", answer.lower()), 1):
            try:
                if word not in SPELLINGS:
                    raise RuleError(f"{quote(word)} is not up, down, left or right")
                board = self.apply(board, SPELLINGS[word])
            except RuleError as error:
                raise RuleError(f"move {number}: {error}") from None
        if board != problem.goal:
            raise RuleError(f"the moves end at {self.write_state(board)}, not at the goal")

    def first_conclusion(self, problem: Problem, text: str, accepted: str | None) -> int | None:
        boards = conclusions.boards_named(self, problem, text)
        return conclusions.linked(problem, boards, lambda a, b: any(m.next_state == b for m in self.moves(a)))

    def plain_answer(self, problem: Problem[Board], path: Sequence[Move[Board]]) -> str:
        return " ".join(move.text.lower() for move in path)


@lru_cache(maxsize=2**12)
def _neighbours(cells: int, blank: int) -> list[tuple[str, int]]:
    side = math.isqrt(cells)
    row, column = divmod(blank, side)
    return [
        (name, blank + down * side + right)
        for name, (down, right) in DIRECTIONS.items()
        if 0 <= row + down < side and 0 <= column + right < side
    ]


def _slides(board: Board) -> Iterator[tuple[str, Board]]:
    blank = board.index(0)
    for name, cell in _neighbours(len(board), blank):
        after = bytearray(board)
        after[blank], after[cell] = board[cell], 0
        yield name, bytes(after)


def _relabel(board: Board, goal: Board) -> tuple[Board, Board]:
    """Rename the tiles to read 1, 2, 3... in the goal, so that many goals share one table."""
    names = bytes.maketrans(goal.replace(b"\0", b""), bytes(range(1, len(goal))))
    return board.translate(names), goal.translate(names)


def _parity(board: Board) -> int:
    """Every move swaps two cells and steps the blank once, so this sum's parity never changes."""
    inversions = sum(a > b for i, a in enumerate(board) for b in board[i + 1 :])
    return (inversions + sum(divmod(board.index(0), math.isqrt(len(board))))) % 2


def _manhattan(board: Board, goal: Board) -> int:
    side, total = math.isqrt(len(board)), 0
    for cell, tile in enumerate(board):
        if tile:
            home = goal.index(tile)
            total += abs(cell // side - home // side) + abs(cell % side - home % side)
    return total


@lru_cache(maxsize=9)
def _perimeter(goal: Board) -> tuple[dict[Board, int], list[list[Board]]]:
    """The depth of every board near the goal, and those boards by depth."""
    depths, layers = {goal: 0}, [[goal]]
    while len(goal) <= 9 or len(depths) < PERIMETER:
        layer = dict.fromkeys(
            (after for board in layers[-1] for _, after in _slides(board) if after not in depths), len(layers)
        )
        if not layer:
            break
        depths |= layer
        layers.append(list(layer))
    return depths, layers


@lru_cache(maxsize=2**16)
def _distance(start: Board, goal: Board) -> int | None:
    """A* from the start until it meets the perimeter."""
    depths, layers = _perimeter(goal)
    if start not in depths and _parity(start) != _parity(goal):
        return None
    best, frontier = {start: 0}, [(0, 0, start)]
    for _ in range(SEARCH_BUDGET):
        _, negative_cost, board = heapq.heappop(frontier)  # negative, so that ties go to the deepest
        if board in depths:
            return depths[board] - negative_cost
        cost = 1 - negative_cost
        for _, after in _slides(board):
            if cost < best.get(after, cost + 1):
                best[after] = cost
                left = depths[after] if after in depths else max(len(layers), _manhattan(after, goal))
                heapq.heappush(frontier, (cost + left, -cost, after))
    raise SolverLimit("the solver gave up on so deep a board; lower max_depth")
