"""What the searches share: the model proposes steps, a scorer values them, and each picks the order."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from pydantic import Field

from tersely.core.decoding import MAX_TOKENS
from tersely.core.thinking import OPEN
from tersely.core.trajectory import FinishReason, Trajectory
from tersely.inference.context import SolverContext
from tersely.rewards.scorers.base import UNSURE
from tersely.strategies.base import Scoring, Varying


@dataclass(eq=False)
class Node:
    candidate: Trajectory  # the chain of steps from the start
    state: Hashable = None  # equal for chains that lead to the same place
    depth: int = 0
    tokens: int = 0
    score: float = UNSURE


@dataclass
class _UntilStepEnds:
    lines: int
    text: str = field(default="", repr=False)

    def __call__(self, piece: str) -> bool:
        self.text += piece
        lines = self.text.split("\n")[:-1] if "\n" in piece else ()
        return sum(line.strip() not in ("", OPEN) for line in lines) >= self.lines


class Tree:
    def __init__(self, search: "Search", context: SolverContext) -> None:
        self.search, self.context, self.left = search, context, search.expansions
        self.root = self.furthest = Node(Trajectory.of("", "interrupted"))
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
        keyed = {(child.candidate.response, child.candidate.finished): child.candidate for child in children}
        new = {key: candidate for key, candidate in keyed.items() if key not in self.scores}
        views = await self.search.score(self.context, list(new.values()))
        self.scores |= {key: view.value for key, view in zip(new, views, strict=True)}
        for child in children:
            child.score = self.scores[child.candidate.response, child.candidate.finished]
        open_: dict[Hashable, Node] = {}
        for child in sorted(children, key=lambda child: -child.score):
            if child.candidate.finished and (self.answer is None or child.score > self.answer.score):
                self.answer, self.context.best = child, child.candidate
            elif child.candidate.finish_reason == "interrupted" and child.score >= self.search.prune:
                open_.setdefault(child.state, child)
        self.furthest = max([self.furthest, *open_.values()], key=lambda node: (node.depth, node.score))
        return list(open_.values())

    async def _propose(self, parents: Sequence[Node]) -> list[Node]:
        context, search = self.context, self.search
        lines = context.task.step_lines(context.sampler.metadata.form)
        askers = [parent for parent in parents for _ in range(search.proposals)]
        requests = [
            context.request(
                prefill=parent.candidate.response,
                stop_callback=_UntilStepEnds(lines),
                temperature=search.varied(context),
                max_tokens=min(search.step_tokens, context.decoding.limit - parent.tokens),
            )
            for parent in askers
        ]
        return list(map(self._child, askers, await context.generate_all(requests)))

    def _child(self, parent: Node, step: Trajectory) -> Node:
        solver, problem, before = self.context.task.solver, self.context.problem, parent.candidate
        text, tokens = step.response, parent.tokens + step.written
        logprob = (before.mean_logprob or 0) * parent.tokens + (step.mean_logprob or 0) * step.written
        # As the model claims it; only a scorer may check that.
        state = solver and solver.claimed_state(problem, text[len(before.response) :])
        finished = step.finished or (solver and state and solver.solved(problem, state))
        over = tokens >= self.context.decoding.limit
        ending: FinishReason = "stop" if finished else "length" if over else "interrupted"
        candidate = Trajectory.of(text, ending, logprob / tokens)
        return Node(candidate, state or text, parent.depth + 1, tokens)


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

    async def solve(self, context: SolverContext) -> Trajectory:
        tree = Tree(self, context)
        while not tree.done:
            await self.explore(tree)
        if tree.answer:
            return tree.answer.candidate
        room = context.decoding.limit - tree.furthest.tokens
        return await context.stream(
            context.request(prefill=tree.furthest.candidate.response, max_tokens=room)
        )
