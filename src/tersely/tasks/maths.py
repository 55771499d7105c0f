"""The default task. Its gold answers are mostly maths, but may be letters, words, dates or times."""

import re
from decimal import Decimal

from tersely.core.errors import GraderError, RuleError
from tersely.core.records import Problem
from tersely.tasks.answers import marked_answers
from tersely.tasks.answers.claims import LONGEST, Claim, find_claim, last_sentence
from tersely.tasks.answers.compare import gold_kind, same_answer
from tersely.tasks.answers.numbers import read_quantity
from tersely.tasks.answers.values import stated_value
from tersely.tasks.question import Question, accepted_answers

HAS_MATHS = r"[\d½¼¾π]|\\[a-z]{2}|\$[a-z]|[a-z] ?[+^] ?[a-z]|^\W*[A-Za-z]\W*$"
SCALE = re.compile(r" (dozen|thousand|[mb]illion)s?\b")
# How spreadsheets and data frames write a number, and the lack of one.
EXPONENT = re.compile(r"-?\d{1,20}(?:\.\d{1,20})?[eE][-+]\d\d")
MISSING = re.compile(r"nan|n/a|null|#[a-z/0]+[!?]?", re.IGNORECASE)


class Math(Question):
    name = "math"

    def read_gold(self, gold: str, question: str) -> str:
        """It may be a whole worked solution that marks its result."""
        gold = (marked_answers(gold) or [gold])[0].strip()
        if EXPONENT.fullmatch(gold):
            return f"{Decimal(gold).normalize():f}"
        return "" if MISSING.fullmatch(gold) else gold

    def extract(self, text: str) -> str:
        return _value_in(find_claim(text, HAS_MATHS))

    def answer_in(self, text: str, gold: str | None = None) -> str:
        if self.program or not gold:
            return super().answer_in(text)
        golds = accepted_answers(gold)
        if all(gold_kind(each) == "maths" for each in golds):
            claim = find_claim(text, HAS_MATHS)
            return claim.text if claim.text in golds else _value_in(claim)
        claim = find_claim(text)
        return claim.text if claim.marked or claim.text in golds else last_sentence(claim.text, r"\w")

    def matches(self, answer: str, gold: str, question: str) -> bool:
        if gold_kind(gold) == "letter":
            return same_answer(answer, gold, question)
        # Where the question counts in dozens or millions, that word is a unit.
        unscaled = SCALE.sub(lambda word: "" if word[1] in question else word[0], answer)
        return same_answer(answer, gold) or same_answer(unscaled, gold)

    def ballot(self, problem: Problem, answer: str) -> str:
        value = stated_value(answer) if len(answer) <= LONGEST else None
        if not value or re.search(", | or ", value):
            return answer
        number = read_quantity(value.rpartition("=")[2].strip())
        return str(number.value) if number else answer

    def same(self, ballot: str, other: str) -> bool:
        try:
            return same_answer(ballot, other)
        except (GraderError, RuleError):
            return False


def _value_in(claim: Claim) -> str:
    """The number or formula that is claimed. A claim that commits to none is given whole."""
    text = claim.text if claim.marked else last_sentence(claim.text, HAS_MATHS)
    return (len(text) <= LONGEST and stated_value(text, claim.marked)) or text
