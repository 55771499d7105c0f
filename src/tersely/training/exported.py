"""tersely's score, in the shapes that TRL and verl call. `tersely export` writes a file that uses this."""

from typing import Any

from tersely.records import UNJUDGED
from tersely.steps.replay import PIECE
from tersely.steps.verdicts import judge
from tersely.tasks import Puzzle, load_task
from tersely.training.values import FAILURE, Reward


class Scorer:
    """AoT-O3's score for a whole response. `max_tokens` should be the trainer's own limit."""

    def __init__(self, task: str, max_tokens: int, **reward: float) -> None:
        self.task, self.limit = load_task(task, trusted=True), max_tokens
        self.reward = Reward.read(reward, "reward")

    def score(self, problem: str, answer: str | None, response: str, tokens: int, cut: bool) -> float | None:
        """None if the grader failed."""
        verdict = judge(
            self.task, self.task.read_problem(problem, answer), response, "length" if cut else "stop"
        )
        if verdict.status in UNJUDGED:
            return None
        return self.reward.values(
            verdict, None if isinstance(self.task, Puzzle) else tokens, self.limit
        ).score

    def trl(
        self, completions: list, completion_ids: list, problem: list[str], answer: list[str], **_: Any
    ) -> list[float | None]:
        texts = [each if isinstance(each, str) else each[-1]["content"] or "" for each in completions]
        rows = zip(problem, answer, texts, map(len, completion_ids), strict=True)
        return [
            self.score(asked, gold, text, tokens, tokens >= self.limit) for asked, gold, text, tokens in rows
        ]

    def verl(
        self, data_source: str, solution_str: str, ground_truth: str, extra_info: dict, **_: Any
    ) -> float:
        """verl passes text alone, so tokens are estimated, and it has no way to leave a response out."""
        tokens = len(PIECE.findall(solution_str))
        score = self.score(extra_info["problem"], ground_truth, solution_str, tokens, cut=False)
        return FAILURE if score is None else score
