"""Write one-step word problems, at the level of a 135M-parameter model: python word_problems.py FILE"""

import json
import random
import sys
from pathlib import Path

NAMES = ["Ana", "Ben", "Chloe", "Dev", "Elif", "Femi", "Gus", "Hana", "Ivan", "Jin", "Kofi", "Lena"]
THINGS = ["apples", "pencils", "stickers", "marbles", "books", "coins", "cookies", "shells", "cards", "eggs"]


def problem(rng: random.Random) -> tuple[str, int]:
    (name, other), things = rng.sample(NAMES, 2), rng.choice(THINGS)
    small, large = rng.randint(2, 9), rng.randint(10, 20)
    few = rng.randint(2, 5)
    return rng.choice(
        [
            (f"{name} has {large} {things} and buys {small} more. How many are there now?", large + small),
            (f"{name} has {small} {things} and {other} has {large}. How many is that in all?", large + small),
            (f"{name} had {large} {things} and gave {small} to {other}. How many are left?", large - small),
            (f"A box held {large} {things}. {name} took {small}. How many are still in it?", large - small),
            (f"{name} has {few} bags with {small} {things} in each. How many {things} is that?", few * small),
            (f"{name} puts {few * small} {things} into {few} equal piles. How many are in each?", small),
        ]
    )


rng = random.Random(0)
rows = dict(problem(rng) for _ in range(6_000))
lines = (json.dumps({"problem": text, "answer": answer}) + "\n" for text, answer in rows.items())
with Path(sys.argv[1]).open("x", encoding="utf-8") as file:
    file.writelines(lines)
