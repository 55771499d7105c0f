"""Lay a trace out as a tree that grows from left to right."""

from dataclasses import dataclass

from tersely.core.records import Problem, Trace
from tersely.tasks import Solver

MAX_STEPS = 200  # drawn
MAX_LABEL = 24
ROW, CHARACTER, GAP = 24, 7.3, 14  # pixels


@dataclass
class Node:
    label: str
    note: str
    kind: str  # start, path, detour or invalid
    parent: "Node | None" = None
    x: float = 0
    y: float = 0
    width: float = 0


@dataclass(frozen=True)
class Tree:
    nodes: list[Node]
    width: float
    height: float
    hidden: int


def lay_out(solver: Solver, problem: Problem, trace: Trace) -> Tree:
    nodes = [Node(solver.write_state(problem.start), "the start", "start")]
    # A move on the path is marked each time it is made, or a path could seem to jump between branches.
    path = {(trace.steps[index].state, trace.steps[index].move) for index in trace.path}
    children: list[list[int]] = [[]]
    for index, step in enumerate(trace.steps[:MAX_STEPS]):
        parent = 0 if step.parent is None else step.parent + 1
        kind = "invalid" if step.fault else "path" if (step.state, step.move) in path else "detour"
        note = f"step {index + 1}: {step.fault or 'leads to ' + solver.write_state(step.next_state)}"
        nodes.append(Node(step.move[:MAX_LABEL], note, kind, nodes[parent]))
        children[parent].append(index + 1)
        children.append([])

    column = CHARACTER * max((len(node.label) for node in nodes[1:]), default=0) + 10
    nodes[0].width = CHARACTER * len(nodes[0].label) + 10
    stack, rows = [0], 0
    while stack:
        index = stack.pop()
        node = nodes[index]
        if node.parent:
            node.x, node.width = node.parent.x + node.parent.width + GAP, column
        node.y = rows * ROW
        rows += not children[index]
        stack += reversed(children[index])
    width = max(node.x + node.width for node in nodes)
    return Tree(nodes, width, rows * ROW, len(trace.steps) + 1 - len(nodes))
