"""Count the answers of several responses. Neither the rules nor a gold answer have a say."""

from dataclasses import dataclass, field
from functools import lru_cache

from tersely.core.records import Problem
from tersely.core.thinking import still_thinking
from tersely.tasks import Task


@lru_cache(maxsize=2**8)  # cons@k polls each response once for every k
def _claimed(task: Task, problem: Problem, response: str) -> str:
    return "" if still_thinking(response) else task.claimed_answer(problem, response)


@dataclass
class Poll:
    task: Task
    problem: Problem
    camps: dict[str, list[int]] = field(default_factory=dict)  # each answer's voters, in order of arrival
    weights: list[float] = field(default_factory=list)

    def add(self, response: str, finished: bool = True, weight: float = 1.0) -> None:
        """A response that was cut off, or gives no answer, abstains."""
        answer = _claimed(self.task, self.problem, response) if finished else ""
        if ballot := self.task.ballot(self.problem, answer):
            if ballot not in self.camps:
                ballot = next((other for other in self.camps if self.task.same(ballot, other)), ballot)
            self.camps.setdefault(ballot, []).append(len(self.weights))
        self.weights.append(weight)

    def standings(self) -> list[tuple[float, int]]:
        """Each answer's votes and its weightiest voter, the leader first. A tie goes to the earliest."""
        weight = self.weights.__getitem__
        totals = [(sum(map(weight, voters)), max(voters, key=weight)) for voters in self.camps.values()]
        return sorted(totals, key=lambda each: -each[0])

    @property
    def winner(self) -> int:
        return self.standings()[0][1] if self.camps else 0
