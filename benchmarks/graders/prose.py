"""Search traces retold as prose, in which the step that first solves the problem is known."""

import random
from collections.abc import Iterator
from typing import Any

from tersely.tasks import draw_problems, load_task
from tersely.tasks.puzzles.styles import Style

TELLINGS = {
    "game-of-24:fractions=false": ["From {state}, {move}.", "I could do {move}, and be left with {after}."],
    "word-ladder": ["From {state} I get {after}.", "One letter turns {state} into {after}."],
    "n-puzzle": [
        "The board is {state}. Sliding {move} gives {after}.",
        "From {state}, {move} makes it {after}.",
    ],
    "blocksworld:blocks=5": ["Next I {move}, which leaves {after}.", "I can {move} here."],
}
TURNS = ["Alternatively, go back a bit. ", "Hmm, let me try something else. ", "Wait, that leads nowhere. "]
ARRIVALS = [" That works.", " That is the goal.", ""]


def retold(spec: str, count: int) -> Iterator[tuple[dict[str, Any], int]]:
    """A row of a log, and the index of the paragraph that first reaches the goal. A check follows it."""
    task, rng = load_task(spec), random.Random(0)

    def tell(state: Any, move: Any) -> str:
        states = {"state": task.write_state(state), "after": task.write_state(move.next_state)}
        return rng.choice(TELLINGS[spec]).format(move=move.text, **states)

    for problem in draw_problems(task, "validation", count):
        paragraphs, here = [f"I have to solve {task.write_problem(problem)}."], problem.start
        for state, move, _ in Style(length=14).explore(task, problem, rng):
            paragraphs.append(rng.choice(TURNS) * (state != here) + tell(state, move))
            here = move.next_state
        paragraphs[-1] += rng.choice(ARRIVALS)
        truth, path, here = len(paragraphs) - 1, task.solve(problem, rng), problem.start
        for move in path:
            paragraphs.append("Let me check. " + tell(here, move))
            here = move.next_state
        answer = f"Answer: {task.plain_answer(problem, path)}"
        yield (
            {
                "problem": task.write_problem(problem),
                "reasoning": "\n\n".join(paragraphs),
                "response": answer,
            },
            truth,
        )


def near(text: str, offset: int | None, truth: int) -> bool:
    """Whether the offset lies within one paragraph of the true one."""
    return (
        offset is not None
        and abs(sum(bool(p.strip()) for p in (text[:offset] + ".").split("\n\n")) - 1 - truth) <= 1
    )
