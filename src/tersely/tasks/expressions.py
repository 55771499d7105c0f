"""Read an arithmetic expression into postfix order. Nothing here evaluates Python."""

import operator
import re
from fractions import Fraction

from tersely.core.errors import RuleError, quote

MAX_CHARACTERS = 2_000
OPERATORS = str.maketrans({"×": "*", "x": "*", "X": "*", "·": "*", "÷": "/", "−": "-", "–": "-"})
BRACKETS = str.maketrans("[]{}", "()()")
LATEX = {r"\times": "*", r"\cdot": "*", r"\div": "/", r"\left": "", r"\right": "", r"\,": " "}
FRACTION = re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}")
TOKEN = re.compile(r"0[xX][0-9a-fA-F]+|[0-9]+|\S")
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


def postfix(text: str) -> list[int | str]:
    """Whole numbers and the binary operators + - * /, by the shunting-yard algorithm."""
    output: list[int | str] = []
    pending: list[str] = []
    wants_number = True
    for token in _tokens(text):
        if wants_number and token.isascii() and token.isdigit():
            output.append(int(token))
            wants_number = False
        elif wants_number and token == "(":
            pending.append(token)
        elif not wants_number and (token in PRECEDENCE or token == ")"):
            while pending and pending[-1] != "(" and PRECEDENCE[pending[-1]] >= PRECEDENCE.get(token, 0):
                output.append(pending.pop())
            if token != ")":
                pending.append(token)
                wants_number = True
            elif not pending:
                raise RuleError("a ')' has no '('")
            else:
                pending.pop()
        else:
            raise RuleError(f"unexpected {quote(token)}; use only the numbers, + - * / and brackets")
    if wants_number or "(" in pending:
        raise RuleError("the expression is unfinished")
    return output + pending[::-1]


def evaluate(terms: list[int | str]) -> Fraction:
    """The exact value of an expression in postfix order. Raises ZeroDivisionError."""
    stack: list[Fraction] = []
    for term in terms:
        if isinstance(term, str):
            stack[-2:] = [OPERATIONS[term](*stack[-2:])]
        else:
            stack.append(Fraction(term))
    return stack[0]


def _tokens(text: str) -> list[str]:
    if len(text) > MAX_CHARACTERS:
        raise RuleError(f"the expression is over {MAX_CHARACTERS:,} characters long")
    for command, plain in LATEX.items():
        text = text.replace(command, plain)
    while FRACTION.search(text):
        text = FRACTION.sub(r"((\1)/(\2))", text)
    return [token.translate(OPERATORS).translate(BRACKETS) for token in TOKEN.findall(text)]
