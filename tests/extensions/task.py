import re

from tersely.tasks import Move, Problem, Puzzle, RuleError


class Doubling(Puzzle[int]):
    """Reach a number by doubling, and by adding one."""

    name, example, move_pattern = "doubling", "3 -> 14", "double|add"

    def instructions(self):
        return "Reach the goal with the moves 'double' and 'add', which adds one."

    def vocabulary(self):
        return ["double", "add"]

    def read_state(self, text):
        if not re.fullmatch(r"\s*[1-9]\d?\s*", text):
            raise RuleError("a state is a number from 1 to 99")
        return int(text)

    def write_state(self, state):
        return str(state)

    def validate_problem(self, problem):
        pass

    def moves(self, state):
        return [move for move in (Move("double", 2 * state), Move("add", state + 1)) if move.next_state < 100]

    def apply(self, state, move):
        return 2 * state if move == "double" else state + 1

    def distance(self, state, goal):
        if goal <= state:
            return 0 if goal == state else None
        return 1 + self.distance(state, goal // 2 if goal % 2 == 0 and goal >= 2 * state else goal - 1)

    def heuristic(self, state, goal):
        return abs(goal - state)

    def draw(self, rng):
        return Problem(rng.randint(1, 9), rng.randint(10, 30))

    def plain_answer(self, problem, path):
        return " ".join(move.text for move in path)

    def check(self, problem, answer):
        state = problem.start
        for move in answer.split():
            state = self.apply(state, move)
        if state != problem.goal:
            raise RuleError(f"it ends at {state}")
