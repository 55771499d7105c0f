"""Blocksworld: one hand restacks blocks. A goal need not say where every block ends up."""

import hashlib
import heapq
import itertools
import random
import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase

from pydantic import Field

from tersely.core.errors import InputError, RuleError, SolverLimit, quote
from tersely.core.records import Move, Problem
from tersely.tasks.puzzles import conclusions
from tersely.tasks.puzzles.base import Puzzle

Facts = tuple[tuple[str, str], ...]  # sorted pairs of a block and what holds it

TABLE, HAND = "table", "hand"
MAX_BLOCKS = 26
SEARCH_BUDGET = 50_000  # states
NAME = r"[a-z]\w{0,19}"
VERB = re.compile(r"\b(pick[- _]?up|put[- _]?down|unstack|stack)\b")
ACTION = re.compile(rf"[\W\d]*+(?:step[\W\d]++)?{VERB.pattern}")
ASIDE = re.compile(r"(?<=[\w*.] )\([^()]*\)")
STATED = re.compile(r"\b(\w+) block is on (?:top of )?the (\w+)")
FACT = re.compile(r"\(\s*(on|on-?table|holding)\s+([^()]*)\)")


class Blocksworld(Puzzle[Facts]):
    name = "blocksworld"
    example = "table a b, table c -> b c"
    move_pattern = rf"(?:pick-up|put-down) {NAME}|(?:stack|unstack) {NAME} {NAME}"

    blocks: int = Field(6, ge=2, le=10)

    def instructions(self) -> str:
        return (
            "Each tower is written from the bottom up. Reach a state that has the goal's towers, with "
            "'pick-up X', 'put-down X', 'unstack X Y' and 'stack X Y'. The hand holds one block at a time."
        )

    def vocabulary(self) -> list[str]:
        return [TABLE, HAND, ",", "pick-up", "put-down", "stack", "unstack", *ascii_lowercase]

    def read_problem(self, text: str, answer: str | None = None) -> Problem[Facts]:
        """A PDDL problem is read too, and so is one in PlanBench's English."""
        if "[STATEMENT]" in text:
            sides = text.rpartition("[STATEMENT]")[2].split("My goal")
            text = " -> ".join(",".join(f"{b} {a}" for a, b in STATED.findall(side)) for side in sides)
        if "(define" not in text.lower():
            return super().read_problem(text)
        parts = re.split(r":init|:goal", re.sub(";.*", "", text.lower()))
        if len(parts) != 3 or re.search(r"\(\s*(not|or|clear|forall|exists)\b", parts[2]):
            raise InputError("a PDDL problem needs (:init ...), then a (:goal ...) of on and ontable facts")
        floors = {"on": [], "holding": [HAND]}
        start, goal = (
            ",".join(
                " ".join([*floors.get(kind, [TABLE]), *names.split()[::-1]])
                for kind, names in FACT.findall(part)
            )
            for part in parts[1:]
        )
        return super().read_problem(f"{start} -> {goal}")

    def read_state(self, text: str) -> Facts:
        towers = [tower.split() for tower in text.lower().split(",")]
        facts = [(upper, lower) for tower in towers for lower, upper in itertools.pairwise(tower)]
        if min(map(len, towers)) < 2 or not all(re.fullmatch(NAME, name) for fact in facts for name in fact):
            raise RuleError("each tower needs two or more names, from the bottom up")
        uppers, lowers = [upper for upper, _ in facts], [lower for _, lower in facts if lower != TABLE]
        if len(facts) > MAX_BLOCKS:
            raise RuleError(f"there are over {MAX_BLOCKS} blocks")
        if len(set(uppers) - {TABLE, HAND}) < len(uppers) or len(set(lowers)) < len(lowers):
            raise RuleError("a block is in two places, or two are in one")
        state = tuple(sorted(facts))
        if sum(len(tower) - 1 for tower in _towers(state)) < len(facts):
            raise RuleError("some blocks stand on each other in a ring")
        if any(tower[0] == HAND and len(tower) > 2 for tower in _towers(state)):
            raise RuleError("a block stands on the one in the hand")
        return state

    def write_state(self, state: Facts) -> str:
        return " , ".join(map(" ".join, _towers(state)))

    def validate_problem(self, problem: Problem[Facts]) -> None:
        named = {name for fact in problem.start + problem.goal for name in fact}
        if loose := sorted(named - {TABLE, HAND, *dict(problem.start)}):
            raise RuleError(f"the start does not say what {loose[0]} stands on")

    def solved(self, state: Facts, goal: Facts) -> bool:
        return set(goal) <= set(state)

    def solvable(self, problem: Problem[Facts]) -> bool:
        return True

    def moves(self, state: Facts) -> Sequence[Move[Facts]]:
        return _moves(state)

    def apply(self, state: Facts, move: str) -> Facts:
        for legal in _moves(state):
            if legal.text == move.lower():
                return legal.next_state
        raise RuleError(f"{quote(move)} is not possible in {self.write_state(state)}")

    def distance(self, state: Facts, goal: Facts) -> int | None:
        return _distance(state, goal)

    def heuristic(self, state: Facts, goal: Facts) -> float:
        return _at_least(state, goal)

    def canonical(self, problem: Problem[Facts]) -> str:
        """The same whatever the blocks are called: each is known by its neighbours, and theirs in turn."""
        below = [dict(problem.start), dict(problem.goal)]
        links = below + [{lower: upper for upper, lower in each.items()} for each in below]
        labels = dict.fromkeys(below[0], "")
        nearby = {name: [link.get(name, "-") for link in links] for name in labels}
        for _ in range(2 * len(labels)):
            around = {name: [labels.get(each, each) for each in near] for name, near in nearby.items()}
            labels = {
                name: hashlib.sha256(repr(seen).encode()).hexdigest()[:12] for name, seen in around.items()
            }
        return " ".join(sorted(labels.values()))

    def draw(self, rng: random.Random) -> Problem[Facts] | None:
        def arrange() -> Facts:
            order = rng.sample(ascii_lowercase[: self.blocks], self.blocks)
            lowers = [TABLE, *(TABLE if rng.random() < 0.35 else name for name in order[:-1])]
            return tuple(sorted(zip(order, lowers, strict=True)))

        start, goal = arrange(), tuple(fact for fact in arrange() if fact[1] != TABLE)
        return None if self.solved(start, goal) else Problem(start, goal)

    def unmarked_answers(self, text: str) -> list[str]:
        """The longest list of actions, or the last of several, without remarks indented or in brackets."""
        indents = [
            (len(line) - len(line.lstrip()), line) for line in text.lower().split("\n") if line.strip()
        ]
        margin = min((indent for indent, line in indents if ACTION.match(line)), default=0)
        lines = [line for indent, line in indents if indent <= margin + 1]
        lists = [
            list(run) for listed, run in itertools.groupby(lines, lambda x: bool(ACTION.match(x))) if listed
        ]
        plan = max(reversed(lists), key=len, default=[])
        return ["\n".join(ASIDE.sub("", line) for line in plan)] if plan else super().unmarked_answers(text)

    def check(self, problem: Problem[Facts], answer: str) -> None:
        """Actions may be PDDL or prose: each is a verb, and the blocks that are named after it."""
        state, names = problem.start, dict(problem.start)
        _, *parts = VERB.split(answer.lower())
        for number, (verb, rest) in enumerate(zip(parts[::2], parts[1::2], strict=True), 1):
            verb = {"pi": "pick-up", "pu": "put-down"}.get(verb[:2], verb)
            blocks = [word for word in re.findall(r"\w+", rest) if word in names]
            del blocks[1 + verb.endswith("stack") :]
            if verb == "unstack" and len(blocks) == 1:
                blocks.append(dict(state)[blocks[0]])
            try:
                state = self.apply(state, " ".join([verb, *blocks]))
            except RuleError as error:
                raise RuleError(f"action {number}: {error}") from None
        if not self.solved(state, problem.goal):
            raise RuleError(f"the plan ends at {self.write_state(state)}, not at the goal")

    def first_conclusion(self, problem: Problem, text: str, accepted: str | None) -> int | None:
        return conclusions.in_actions(self, problem, text)

    def plain_answer(self, problem: Problem[Facts], path: Sequence[Move[Facts]]) -> str:
        return " ".join(f"({move.text.lower()})" for move in path)


def _towers(facts: Facts) -> list[list[str]]:
    above, placed = {lower: upper for upper, lower in facts}, dict(facts)
    towers = [[lower, upper] for upper, lower in facts if lower not in placed]
    for tower in towers:
        while tower[-1] in above:
            tower.append(above[tower[-1]])
    return towers


@lru_cache(maxsize=2**16)
def _moves(state: Facts) -> list[Move[Facts]]:
    below = dict(state)
    clear = [name for name in below if name not in below.values() and below[name] != HAND]
    if held := next((name for name in below if below[name] == HAND), None):
        changes = [(f"put-down {held}", held, TABLE), *((f"stack {held} {n}", held, n) for n in clear)]
    else:
        changes = [
            (f"pick-up {n}" if below[n] == TABLE else f"unstack {n} {below[n]}", n, HAND) for n in clear
        ]
    return [Move(text, tuple((below | {block: place}).items())) for text, block, place in changes]


def _at_least(state: Facts, goal: Facts) -> int:
    """Two moves for each block that must move, or one if it is in the hand already."""
    wanted, claimed, moves = dict(goal), {lower: upper for upper, lower in goal if lower != TABLE}, 0
    for tower in _towers(state):
        for height, (lower, upper) in enumerate(itertools.pairwise(tower), 1):
            if wanted.get(upper, lower) != lower or claimed.get(lower, upper) != upper:
                moves += 1 if lower == HAND else 2 * (len(tower) - height) - (HAND in claimed)
                break
    return moves


@lru_cache(maxsize=2**16)
def _distance(start: Facts, goal: Facts) -> int:
    depths, frontier, wanted = {start: 0}, [(0, 0, start)], set(goal)
    while len(depths) < SEARCH_BUDGET:
        *_, state = heapq.heappop(frontier)
        if wanted <= set(state):
            return depths[state]
        depth = depths[state] + 1
        for _, after in _moves(state):
            if depth < depths.get(after, depth + 1):
                depths[after] = depth
                heapq.heappush(frontier, (depth + _at_least(after, goal), -depth, after))
    raise SolverLimit(f"the solver gave up on {len(start)} blocks; use fewer")
