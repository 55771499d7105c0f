"""Monte Carlo tree search with UCT. The scorer values a new leaf; `scorer=monte-carlo` uses rollouts."""

import math
from collections import Counter, defaultdict

from pydantic import Field

from tersely.strategies.search import Node, Search, Tree


class Mcts(Search):
    name = "mcts"

    exploration: float = Field(0.3, ge=0)

    async def explore(self, tree: Tree) -> None:
        children: dict[Node, list[Node]] = {}
        visits, returns = Counter[Node](), defaultdict[Node, float](float)

        def bound(node: Node, parent: Node) -> float:
            tries = 1 + visits[node]  # its own score is the first
            bonus = self.exploration * math.sqrt(math.log(1 + visits[parent]) / tries)
            return (node.score + returns[node]) / tries + bonus

        while children.get(tree.root) != [] and not tree.done:
            path = [tree.root]
            while path[-1] in children:
                path.append(max(children[path[-1]], key=lambda node: bound(node, path[-1])))
            new = children[path[-1]] = await tree.expand(path[-1:])
            for node in path:
                visits[node] += 1
                returns[node] += new[0].score if new else 0.0
            while len(path) > 1 and not children[path[-1]]:  # a spent branch is never entered again
                spent = path.pop()
                children[path[-1]].remove(spent)
