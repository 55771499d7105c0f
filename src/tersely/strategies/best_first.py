"""Always go on from the most promising chain, wherever in the tree it ends."""

import bisect

from tersely.strategies.search import Search, Tree


class BestFirst(Search):
    name = "best-first"

    async def explore(self, tree: Tree) -> None:
        frontier, seen = [tree.root], set()
        while frontier and not tree.done:
            for child in await tree.expand([frontier.pop()]):
                if child.state not in seen:
                    seen.add(child.state)
                    bisect.insort(frontier, child, key=lambda node: (node.score, node.depth))
