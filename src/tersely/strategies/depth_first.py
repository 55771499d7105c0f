"""Tree of Thoughts' depth-first form: follow the best step, and back up where none is worth following."""

from tersely.strategies.search import Search, Tree


class DepthFirst(Search):
    name = "tot-dfs"

    async def explore(self, tree: Tree) -> None:
        stack, seen = [tree.root], set()
        while stack and not tree.done:
            children = [child for child in await tree.expand([stack.pop()]) if child.state not in seen]
            seen |= {child.state for child in children}
            stack += reversed(children)
