"""Turn a model's own attempt into a demonstration of what it should have done from there."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING

from tersely.core.records import Problem, Trace
from tersely.tasks.puzzles.forms import Action
from tersely.tasks.puzzles.styles import is_last, one_try

if TYPE_CHECKING:
    from tersely.tasks.puzzles.base import Puzzle


def coach(task: Puzzle, problem: Problem, trace: Trace, rng: random.Random, prune: float = 0) -> list[Action]:
    """Keep the attempt's first tries, with true results, and let the solver finish.

    The model's bad moves stay in the text but are not taught, so the lesson is how to recover from the dead
    ends that this model really meets.
    """
    legal = _legal_prefix(task, problem, trace, tries=rng.randint(1, trace.backtracks + 1))
    actions = [
        each for each in legal if each.taught or not is_last(task, each.state) or rng.random() >= prune
    ]
    here = actions[-1].move.next_state if actions else problem.start
    actions += one_try(task, Problem(here, problem.goal), rng, prune)
    if not task.solved(actions[-1].move.next_state, problem.goal):
        distances = {action.state: task.distance(action.state, problem.goal) for action in actions}
        nearest = min((state for state in distances if distances[state]), key=lambda s: distances[s] or 0)
        actions += one_try(task, Problem(nearest, problem.goal), rng)
    return actions


def _legal_prefix(task: Puzzle, problem: Problem, trace: Trace, tries: int) -> list[Action]:
    """The steps up to the first that is illegal or miscalculated, or that passes up a way to the goal."""
    actions: list[Action] = []
    reached = {problem.start}
    for step in trace.steps:
        tries -= step.backtrack
        # The solver only ever sees states that the rules produced.
        arrived = actions and task.solved(actions[-1].move.next_state, problem.goal)
        if not tries or step.state not in reached or arrived:
            break
        if step.backtrack and actions and task.good_moves(actions[-1].move.next_state, problem.goal):
            break
        choice = task.choice(step.move)
        move = next((m for m in task.moves(step.state) if task.choice(m.text) == choice), None)
        if move is None:
            break
        good = task.good_moves(step.state, problem.goal)
        passed_up = good and move not in good
        if passed_up and (task.solved(good[0].next_state, problem.goal) or step.state != problem.start):
            break
        actions.append(Action(step.state, move, taught=move in good))
        reached.add(move.next_state)
        if step.fault:
            break
    return actions
