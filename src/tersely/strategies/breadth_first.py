"""Keep the best few chains at each depth: Tree of Thoughts' breadth-first form, and step beam search."""

from pydantic import Field

from tersely.strategies.search import Search, Tree


class BreadthFirst(Search):
    name = "tot-bfs"

    width: int = Field(3, ge=1, le=256)

    async def explore(self, tree: Tree) -> None:
        level = [tree.root]
        while level and not tree.done:
            level = (await tree.expand(level))[: self.width]


class Beam(BreadthFirst):
    """The model's own probabilities rank the chains, so it needs no scorer."""

    name = "beam"
    default_scorer = "confidence"

    accept: float = Field(0, ge=0, le=1)
    prune: float = Field(0, ge=0, le=1)
