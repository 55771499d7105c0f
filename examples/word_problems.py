"""Write word problems for small models: python word_problems.py FILE [--harder]

They take one step, which suits 135M parameters. With --harder half of them take two, which suits 360M.
"""

import json
import random
import sys
from pathlib import Path

NAMES = ["Ana", "Ben", "Chloe", "Dev", "Elif", "Femi", "Gus", "Hana", "Ivan", "Jin", "Kofi", "Lena"]
THINGS = ["apples", "pencils", "stickers", "marbles", "books", "coins", "cookies", "shells", "cards", "eggs"]


def problem(rng: random.Random) -> tuple[str, int]:
    (name, other), things = rng.sample(NAMES, 2), rng.choice(THINGS)
    a, b, unit = rng.randint(2, 12), rng.randint(2, 9), rng.choice(["cm", "m", "inches", "feet"])
    owned, asked = f"{name} has {a} {things} and", f"How many {things}"
    return rng.choice(
        [
            (f"{owned} buys {b} more. {asked} does {name} have now?", a + b),
            (f"{owned} {other} has {b} {things}. {asked} do they have in total?", a + b),
            (f"{name} had {a + b} {things} and gave away {b}. {asked} does {name} have left?", a),
            (f"{name} has {b} bags with {a} {things} in each bag. {asked} does {name} have in total?", a * b),
            (f"{name} shares {a * b} {things} equally among {b} friends. {asked} does each friend get?", a),
            (f"What is the area of {name}'s rectangle, which is {a} {unit} long and {b} {unit} wide?", a * b),
        ]
    )


def harder(rng: random.Random) -> tuple[str, int]:
    (name, other), things = rng.sample(NAMES, 2), rng.choice(THINGS)
    a, b, c, asked = rng.randint(4, 12), rng.randint(2, 9), rng.randint(2, 7), f"How many {things}"
    return rng.choice(
        [
            (f"{name} has {b} bags of {a} {things} and loses {c} {things}. {asked} are left?", a * b - c),
            (f"{name} has {a} {things}. {other} has {b} more than {name}. {asked} do they have?", 2 * a + b),
            (f"{name} has {a} {things}, buys {b + c} more and gives away {c}. {asked} are left?", a + b),
            (f"{name} has {a} {things}. {other} has {c} times as many. {asked} do both have?", a + a * c),
        ]
    )


rng = random.Random(0)
rows = dict((harder if number % 2 and "--harder" in sys.argv else problem)(rng) for number in range(6_000))
lines = (json.dumps({"problem": text, "answer": answer}) + "\n" for text, answer in rows.items())
with Path(sys.argv[1]).open("x", encoding="utf-8") as file:
    file.writelines(lines)
