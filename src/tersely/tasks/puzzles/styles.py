"""Ways to explore a problem. Each gives the steps of one demonstration, or None if it ran too long."""

from __future__ import annotations

import heapq
import random
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from tersely.core.config import Config
from tersely.core.records import Move, Problem
from tersely.tasks.puzzles.forms import Action

if TYPE_CHECKING:
    from tersely.tasks.puzzles.base import Puzzle

StyleName = Literal["cot", "random", "restarts", "dfs", "best-first", "drill"]

DEPTH_SLACK = 4  # how far past the optimal depth a depth-first search may go
SLIP_TAIL = 1.15  # a drill has at least n slips with probability (n + 1) ** -SLIP_TAIL
OVERRUN = 0.3
SLIP_CHOICES = 3  # a drill's slip is the most tempting of this many random moves


class Style(Config):
    style: StyleName = "random"
    length: float = Field(20, ge=1, le=1_000, description="mean steps of a random trace")
    spread: float = Field(5, ge=0, le=1_000, description="their standard deviation")
    max_steps: int = Field(200, ge=1, le=10_000, description="a search that needs more is dropped")
    tries: int = Field(1, ge=1, le=100, description="the most in a drill; after several it gives up")
    prune: float = Field(0, ge=0, le=1, description="the chance that a drill skips a move that must miss")

    @property
    def gives_up(self) -> bool:
        """Whether a trace that misses the goal stops there, and is not just broken off."""
        return self.tries > 1

    def explore(self, task: Puzzle, problem: Problem, rng: random.Random) -> list[Action] | None:
        return STYLES[self.style](self, task, problem, rng)


def follow(state: Any, moves: list[Move]) -> list[Action]:
    return list(map(Action, [state, *(move.next_state for move in moves)], moves))


def _cot(style: Style, task: Puzzle, problem: Problem, rng: random.Random) -> list[Action]:
    return follow(problem.start, task.solve(problem, rng))


def _random(style: Style, task: Puzzle, problem: Problem, rng: random.Random) -> list[Action]:
    """Random dead ends stitched between the segments of a solution."""
    solution = _cot(style, task, problem, rng)
    spare = max(0, round(rng.gauss(style.length, style.spread)) - len(solution))
    # No dead end starts or passes one move from the goal: that would teach a model to walk past it.
    due = [*sorted(rng.randint(0, spare) for _ in solution[2:]), spare]
    seen = {problem.start, *(action.move.next_state for action in solution)}
    actions: list[Action] = []
    anchors: list[Any] = []
    explored: list[Any] = []
    tried: set[tuple[Any, Move]] = set()

    def fresh(state: Any) -> Move | None:
        moves = list(task.moves(state))
        rng.shuffle(moves)
        for move in moves:
            onward = task.moves(move.next_state)
            new = move.next_state not in seen if onward else (state, move) not in tried
            if new and not any(task.solved(each.next_state, problem.goal) for each in (move, *onward)):
                return move
        return None

    for index, action in enumerate(solution):
        anchors.append(action.state)
        target = due[index] + index if index < len(due) else 0
        while len(actions) < target and (anchors or explored):
            pool = anchors if anchors and (target - len(actions) > 1 or not explored) else explored
            state = origin = rng.choice(pool)
            for depth in range(min(target - len(actions), len(solution))):
                if not (move := fresh(state)):
                    if not depth:
                        pool.remove(origin)
                    break
                actions.append(Action(state, move))
                tried.add((state, move))
                seen.add(state := move.next_state)
                explored.append(state)
        actions.append(action)
    return actions


def _restarts(style: Style, task: Puzzle, problem: Problem, rng: random.Random) -> list[Action]:
    """Random tries from the start, each ending on its best move, and then a solution if none was lucky.

    Unlike dead ends made to a length, these never avoid a good move, so the length is only a limit.
    """
    solution = _cot(style, task, problem, rng)
    openings = list(task.tempting_moves(problem.start))
    rng.shuffle(openings)
    actions: list[Action] = []
    for attempt in range(round(rng.gauss(style.length, style.spread) / len(solution)) - 1):
        walk = [openings[attempt % len(openings)]]
        while len(walk) < len(solution) and (moves := task.moves(here := walk[-1].next_state)):
            last = len(walk) == len(solution) - 1
            walk.append(_nearest(task, problem, moves) if last else rng.choice(task.tempting_moves(here)))
        actions += follow(problem.start, walk)
        if task.solved(walk[-1].next_state, problem.goal):
            return actions
    return actions + solution


def _nearest(task: Puzzle, problem: Problem, moves: Sequence[Move]) -> Move:
    return min(moves, key=lambda move: task.heuristic(move.next_state, problem.goal))


def _ranked(
    task: Puzzle, problem: Problem, state: Any, rng: random.Random
) -> list[tuple[float, float, Move]]:
    return sorted((task.heuristic(m.next_state, problem.goal), rng.random(), m) for m in task.moves(state))


def _depth_first(style: Style, task: Puzzle, problem: Problem, rng: random.Random) -> list[Action] | None:
    """Depth-first search that tries the most promising move first."""
    limit = (task.distance(problem.start, problem.goal) or 0) + DEPTH_SLACK
    depths = {problem.start: 0}
    actions: list[Action] = []
    stack = [(problem.start, iter(_ranked(task, problem, problem.start, rng)))]
    while stack and len(actions) < style.max_steps:
        state, moves = stack[-1]
        move = next((m for *_, m in moves if len(stack) < depths.get(m.next_state, limit + 1)), None)
        if move is None:
            stack.pop()
            continue
        actions.append(Action(state, move))
        if task.solved(move.next_state, problem.goal):
            return actions
        depths[move.next_state] = len(stack)
        stack.append((move.next_state, iter(_ranked(task, problem, move.next_state, rng))))
    return None


def _best_first(style: Style, task: Puzzle, problem: Problem, rng: random.Random) -> list[Action] | None:
    """Always take the most promising untried move out of any state reached so far."""
    seen = {problem.start}
    actions: list[Action] = []
    frontier = [(*ranked, problem.start) for ranked in _ranked(task, problem, problem.start, rng)]
    while frontier and len(actions) < style.max_steps:
        *_, move, state = heapq.heappop(frontier)
        if move.next_state in seen:
            continue
        actions.append(Action(state, move))
        if task.solved(move.next_state, problem.goal):
            return actions
        seen.add(move.next_state)
        for ranked in _ranked(task, problem, move.next_state, rng):
            heapq.heappush(frontier, (*ranked, move.next_state))
    return None


def _drill(style: Style, task: Puzzle, problem: Problem, rng: random.Random) -> list[Action]:
    """Tries that each slip once, until one reaches the goal. A near miss teaches a model to check."""
    depth = task.distance(problem.start, problem.goal) or 0
    # Most drills have no slip, but a heavy tail shows the model long responses too.
    slips = int(rng.paretovariate(SLIP_TAIL)) - 1
    tries = style.tries
    # A model cannot count exactly. Some drills run over, so that it still gives up if it misses the moment.
    while 1 < tries <= slips and rng.random() < OVERRUN:
        tries, slips = tries + 1, slips + 1
    actions: list[Action] = []
    for attempt in range(tries):
        slip = rng.randrange(max(1, depth - 1)) if attempt < slips else None
        actions += one_try(task, problem, rng, style.prune, slip)
        if task.solved(actions[-1].move.next_state, problem.goal):
            break
    return actions


def is_last(task: Puzzle, state: Any) -> bool:
    """Whether the game ends with the next move."""
    return not any(task.moves(move.next_state) for move in task.moves(state)[:1])


def one_try(
    task: Puzzle, problem: Problem, rng: random.Random, prune: float = 0, slip: int | None = None
) -> list[Action]:
    """Play a good move wherever there is one, except at step `slip`; otherwise turn back or nearly miss."""
    actions: list[Action] = []
    state = problem.start
    while not task.solved(state, problem.goal) and (moves := task.moves(state)):
        good = task.easy_moves(state, problem.goal)
        if good and len(actions) != slip:
            actions.append(Action(state, rng.choice(good)))
        elif (last := is_last(task, state)) and not good and rng.random() < prune:
            break
        else:
            options = moves if last else rng.sample(moves, min(SLIP_CHOICES, len(moves)))
            actions.append(Action(state, _nearest(task, problem, options), taught=last and not prune))
        state = actions[-1].move.next_state
    return actions


STYLES: dict[str, Callable[[Style, Puzzle, Problem, random.Random], list[Action] | None]] = {
    "cot": _cot,
    "random": _random,
    "restarts": _restarts,
    "dfs": _depth_first,
    "best-first": _best_first,
    "drill": _drill,
}
