"""What the searches share: the model proposes steps, a scorer values them, and each picks the order."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from pydantic import Field

from tersely.core.decoding import MAX_TOKENS
from tersely.core.records import Reply
from tersely.core.thinking import OPEN
from tersely.models.job import Job
from tersely.rewards.scorers.base import UNSURE
from tersely.strategies.base import Scoring, Varying
from tersely.tasks import Puzzle
from tersely.tasks.puzzles.forms import LINES, parse


@dataclass(eq=False)
class Node:
    draft: Reply  # the chain of steps from the start
    state: Hashable = None  # equal for chains that lead to the same place
    depth: int = 0
    score: float = UNSURE


@dataclass
class _UntilStepEnds:
    lines: int
    text: str = field(default="", repr=False)

    def __call__(self, piece: str) -> bool:
        self.text += piece
        return (
            "\n" in piece
            and sum(line.strip() not in ("", OPEN) for line in self.text.split("\n")[:-1]) >= self.lines
        )


class Tree:
    def __init__(self, search: "Search", job: Job) -> None:
        self.search, self.job, self.left = search, job, search.expansions
        self.root = self.furthest = Node(Reply("", "cut"))
        self.answer: Node | None = None
        self.scores: dict[tuple[str, bool], float] = {}

    @property
    def done(self) -> bool:
        return not self.left or bool(self.answer and self.answer.score > self.search.accept)

    async def expand(self, parents: Sequence[Node]) -> list[Node]:
        """Their children that are worth going on from, best first. Finished ones compete to be the answer."""
        parents = parents[: self.left]
        self.left -= len(parents)
        children = await self._propose(parents)
        new = {key: c.draft for c in children if (key := (c.draft.text, c.draft.finished)) not in self.scores}
        views = await self.search.assess(self.job, list(new.values()))
        self.scores |= {key: view.score for key, view in zip(new, views, strict=True)}
        for child in children:
            child.score = self.scores[child.draft.text, child.draft.finished]
        open_: dict[Hashable, Node] = {}
        for child in sorted(children, key=lambda child: -child.score):
            if child.draft.finished and (self.answer is None or child.score > self.answer.score):
                self.answer, self.job.best = child, child.draft
            elif child.draft.finish_reason == "cut" and child.score >= self.search.prune:
                open_.setdefault(child.state, child)
        self.furthest = max([self.furthest, *open_.values()], key=lambda node: (node.depth, node.score))
        return list(open_.values())

    async def _propose(self, parents: Sequence[Node]) -> list[Node]:
        job, search = self.job, self.search
        lines = LINES[job.backend.card.form] if isinstance(job.task, Puzzle) else 1
        askers = [parent for parent in parents for _ in range(search.proposals)]
        requests = [
            job.request(
                lead=parent.draft.text,
                watch=_UntilStepEnds(lines),
                temperature=search.varied(job),
                max_tokens=min(search.step_tokens, job.decoding.limit - parent.draft.tokens),
            )
            for parent in askers
        ]
        return list(map(self._child, askers, await job.ask(requests)))

    def _child(self, parent: Node, step: Reply) -> Node:
        task, problem, before = self.job.task, self.job.problem, parent.draft
        text, tokens = before.text + step.text, before.tokens + step.tokens
        confidence = (
            (before.confidence or 0) * before.tokens + (step.confidence or 0) * step.tokens
        ) / tokens
        state, finished = text, step.finished
        if isinstance(task, Puzzle) and (claims := parse(task, problem, step.text)[1]):
            state = claims[-1].next_state or text  # as the model claims it; only a scorer may check that
            finished |= state is not text and task.solved(state, problem.goal)
        over = tokens >= self.job.decoding.limit
        draft = Reply(text, "stop" if finished else "length" if over else "cut", confidence, tokens)
        return Node(draft, state, parent.depth + 1)


class Search(Varying, Scoring):
    uses = ("continuing",)

    proposals: int = Field(4, ge=1, le=256, description="steps sampled from each node")
    expansions: int = Field(64, ge=1, le=100_000, description="the most nodes that are gone on from")
    step_tokens: int = Field(128, ge=1, le=MAX_TOKENS)
    accept: float = Field(UNSURE, ge=0, le=1, description="a finished chain that scores more ends the search")
    prune: float = Field(0.01, ge=0, le=1, description="a chain that scores less is dropped")

    @abstractmethod
    async def explore(self, tree: Tree) -> None:
        """Expand nodes, from the root, until the tree is done or there are none left."""

    async def solve(self, job: Job) -> Reply:
        tree = Tree(self, job)
        while not tree.done:
            await self.explore(tree)
        if tree.answer:
            return tree.answer.draft
        start = tree.furthest.draft
        return await job.extend(job.request(lead=start.text, max_tokens=job.decoding.limit - start.tokens))
