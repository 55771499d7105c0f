"""Compare a claim with a gold answer. The gold answer's kind chooses the comparison."""

import re
import sys
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Literal

from tersely.core.errors import GraderError, RuleError
from tersely.core.worker import Worker, WorkerDied
from tersely.tasks.answers import hedges
from tersely.tasks.answers.claims import LONGEST
from tersely.tasks.answers.numbers import normalise, read_quantity, read_unit, same_quantity, same_unit
from tersely.tasks.answers.values import PROSE, stated_value
from tersely.tasks.expressions import evaluate, postfix

Kind = Literal["maths", "letter", "date", "time", "words"]

SECONDS = 5.0  # of processor time, for one symbolic comparison
STALL = 60.0  # seconds on the clock
_WORKER = Worker([sys.executable, "-P", str(Path(__file__).with_name("symbolic_worker.py"))])

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY = r"\d\d?(?:st|nd|rd|th)?"
DATE = re.compile(
    r"\b(?:\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    rf"|(?:{MONTH} {DAY}|{DAY} (?:of )?{MONTH})(?:,? \d{{4}})?)\b",
    re.IGNORECASE,
)
TIME = re.compile(
    r"(?<![\d:])(\d\d?)(?:(:[0-5]\d(?::\d\d)?)|(?= ?[ap]\.?m\b))(?!\d)(?: ?([ap])\.?m\b\.?)?", re.I
)
WORD_A_OR_I = r"I['’]|[AI] (?!(?:is|or|and|to|seems|because|since|as|but|not|rather|at)\b)[a-z]"
LETTER = re.compile(rf"(?<![A-Za-z\d'’^_\\])(?!{WORD_A_OR_I})[A-Z](?![A-Za-z\d^_])|(?<=\()[a-z](?=\))")
OPTION = re.compile(r"^[ \t]*+\(?([A-Z])[.):] +(.*)", re.MULTILINE)
LETTERED = re.compile(r"(?i:option |choice )?[*(\[ ]*([A-Z])[*.:)\] ]+(?:- )?(.+)")
JOINED_BEFORE = re.compile(rf"(?:{hedges.OR}|\b(?:and|to|before|after|until)|[+=/]|^\d+,)\W*$")
JOINED_AFTER = re.compile(r"\W*(?:[+=/]|and (?!(?:I|it|this|that|the)\b))")
COPULA = re.compile(r"\b(?:is|are|was|were|be|equals|takes)\b:?|['’]s (?=\w)|是|\b(?:est|es|ist)\b")
ARITHMETIC = re.compile(r"[0-9]+(?: ?[-+*] ?[0-9]+)+")
EXACT = re.compile(r"/|\\(?:frac|sqrt|pi|ln|log)")
RELATION = re.compile(r"[<>]|\\(?:[lg]eq?|neq?|[lg]t|in|notin|[lg]eqslant)\b")
TRAILING_WORDS = re.compile(r"(?:°|(?:(?<=[\d})])|(?<=\\pi))(?: [^\W\d_]{2,}+(?:\^\{?[23]\}?)?)+)$")


@lru_cache(maxsize=2**14)
def gold_kind(gold: str) -> Kind:
    text = normalise(gold)
    if re.fullmatch(r"\(?[A-Z]\)?|\([a-z]\)", text):
        return "letter"
    if DATE.fullmatch(text):
        return "date"
    if TIME.fullmatch(text):
        return "time"
    if read_quantity(text) or len(text) == 1 or re.search(r"[\\^=<>]|\w ?\+ ?\w", text):
        return "maths"
    is_code = re.fullmatch(r"[A-Za-z][A-Za-z\d]*|0[xb]\w+|\d+(?:[-.]\d+)+", text)  # H2O, 3-1, 1.2.3
    has_words = PROSE.search(re.sub(r" (?:or|and) ", ",", text))
    return "words" if is_code or has_words else "maths"


@lru_cache(maxsize=2**14)
def same_answer(claim: str, gold: str, question: str = "") -> bool:
    """Raises RuleError if the claim is too costly to compare."""
    if claim.split() == gold.split():
        return True
    if len(claim) > LONGEST:
        return False
    if claim.isdecimal() and gold.isdecimal():
        return Decimal(claim) == Decimal(gold)
    text, wanted = normalise(claim), normalise(gold)
    match gold_kind(gold):
        case "letter":
            return named_letter(claim, read_options(question)) == wanted.strip("()").upper()
        case "date":
            return _sole(text, DATE, _read_date) == _sole(wanted, DATE, _read_date)
        case "time":
            return _same_time(_sole(text, TIME, _read_time), _sole(wanted, TIME, _read_time))
        case "words":
            return _same_words(text, wanted)
    if wanted[:1] in "([" and " or " in text and not RELATION.search(text):  # "3 or 4" is not (3, 4)
        return text == wanted
    return text == wanted or _same_maths(stated_value(claim), wanted)


def plain(text: str) -> str:
    """Without letter case, extra spaces, and the quotes and full stop around it."""
    spaced = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return spaced.strip("\"'`“”‘’* ").rstrip(".。\"'”*")


def same_text(claim: str, gold: str) -> bool:
    if plain(claim) == plain(gold):
        return True
    head = hedges.without_aside(claim[:LONGEST])
    return head is not None and plain(head) == plain(gold)


def read_options(question: str) -> dict[str, str]:
    return dict(OPTION.findall(question))


def named_letter(claim: str, options: dict[str, str]) -> str:
    """Empty unless the claim commits to exactly one option, by letter or by text."""
    text = normalise(claim[:LONGEST])
    bare = re.fullmatch(r"[*(\[\"' ]*([A-Za-z])[*.:)\]\"'。! ]*", text)
    if bare and (not options or bare[1].upper() in options):
        return bare[1].upper()
    texts = {letter: normalise(option).rstrip(".") for letter, option in options.items()}
    if quoted := [letter for letter, option in texts.items() if plain(text) == plain(option)]:
        return quoted[0]
    if (lettered := LETTERED.fullmatch(text)) and (own := texts.get(lettered[1])):
        letter, rest = lettered.groups()
        if repeated := re.match(rf"\(?{re.escape(own)}\)?(?!\w)", rest, re.IGNORECASE):
            text = f"({letter}){rest[repeated.end() :]}"  # an option's own words hedge nothing
        elif any(same_text(rest, option) for option in texts.values()):
            return ""
    if letter := _sole(text, LETTER, lambda found: found[0].upper(), options):
        return letter
    quoted = [letter for letter, option in texts.items() if _same_words(text, option)]
    return quoted[0] if len(quoted) == 1 else ""


def _sole(
    text: str,
    pattern: re.Pattern[str],
    read: Callable[[re.Match[str]], str],
    among: dict[str, str] | None = None,
) -> str:
    """The only thing of its kind that the claim names, if nothing hedges it."""
    if not (first := pattern.search(text)) or (rest := hedges.without_aside(text[first.start() :])) is None:
        return ""
    text = text[: first.start()] + rest
    named = [each for each in pattern.finditer(text) if not among or read(each) in among]
    found = [each for each in named if not hedges.rejected(text[: each.start()], text[each.end() :])]
    if len({read(each) for each in found}) != 1:
        return ""
    before, after = text[: found[0].start()], text[found[-1].end() :]
    joined = JOINED_BEFORE.search(before[-hedges.NEAR :]) or JOINED_AFTER.match(after)
    hedged = joined or hedges.qualified(before, after) or hedges.RETRACTION.search(after)
    return "" if hedged else read(found[0])


def _read_date(found: re.Match[str]) -> str:
    """A date in figures that ends with its year is ambiguous, so its figures are kept in their order."""
    words = re.findall(r"\d+|[a-z]{3}", re.sub(r"(?<=[a-z]{3})[a-z]+", "", found[0].lower()))
    for layout in ("%Y %m %d", "%b %d %Y", "%d %b %Y"):
        with suppress(ValueError):
            return datetime.strptime(" ".join(words), layout).date().isoformat()
    return " ".join(sorted((word.lstrip("0") for word in words), key=str.isdigit))


def _read_time(found: re.Match[str]) -> str:
    """As it is written, and then on the 24-hour clock if it says "am" or "pm"."""
    hour, minutes, half = int(found[1]), found[2] or ":00", (found[3] or "").lower()
    return f"{hour}{minutes} {hour % 12 + 12 * (half == 'p')}{minutes}" if half else f"{hour}{minutes}"


def _same_time(given: str, wanted: str) -> bool:
    """Either may leave out the half of the day."""
    return given == wanted or given in wanted.split() or wanted in given.split()


def _same_words(claim: str, gold: str) -> bool:
    """The words alone, or as one side of a sentence such as "The capital is Paris"."""
    if same_text(claim, gold):
        return True
    if (head := hedges.without_aside(claim)) is None or hedges.DOUBT.search(head):
        return False
    wanted = _bare(gold)
    if wanted in ("yes", "no", "true", "false") and (opening := re.match(r"\W*(\w+)\W*[,:] (.+ .+)", head)):
        undone = hedges.RETRACTION.search(opening[2]) or re.search(
            r"\b(?:yes|no|true|false)\W*$", plain(head)
        )
        return plain(opening[1]) == wanted and not undone
    sides = COPULA.split(head)
    if len(sides) != 2:
        return _bare(head) == wanted
    denied = re.search(rf"{hedges.NOT}|{hedges.SUPPOSED}|{hedges.WRONG}|\b(?:might|could|may)\b", head, re.I)
    is_subject = _bare(sides[0]) == wanted and re.match(
        r" (?:the|correct|right)\b(?!.*\b(?:or|and)\b)", sides[1]
    )
    return not denied and bool(_bare(sides[1]) == wanted or is_subject)


def _bare(words: str) -> str:
    return re.sub(r"^(?:the|an?) ", "", plain(words.replace("**", "").rstrip("!")))


def _same_maths(value: str | None, gold: str) -> bool:
    if not value:
        return False
    wanted = read_quantity(gold, decimal_comma=False)
    if not wanted and re.search(r",|\\pm|\\cup| (?:or|and) ", gold):  # a list, a tuple or an interval
        return _same_expression(*(re.sub(r",? (?:or|and) ", ", ", each) for each in (value, gold)))
    return all(_same_value(each, gold) for each in re.split(", | or ", value))


def _same_value(value: str, gold: str) -> bool:
    if RELATION.search(value) and not RELATION.search(gold):
        return False
    if re.fullmatch(r"[A-Za-z] ?=[^=]*", gold) and "=" not in value:
        gold = gold.partition("=")[2].strip()
    if "=" not in gold and not RELATION.search(gold):
        if value.count("=") > 1 and re.search(r"[,;]", re.sub(r"\d,\d{3}|\([^()]*\)", "", value)):
            return False
        *working, value = (side.strip() for side in value.split("="))
        if value.isdecimal() and any(side.isdecimal() and int(side) != int(value) for side in working):
            return False  # as in "41 = 42"
        is_rounded = working and re.match(r"-?\d*\.\d", value) and EXACT.search(working[-1])
        if is_rounded and EXACT.search(gold):  # as in "1/3 = 0.33"
            value = working[-1]
    wanted = read_quantity(gold, decimal_comma=False)
    if wanted and (given := read_quantity(value) or read_quantity(value.removesuffix("!"))):
        return same_quantity(given, wanted)
    if not value or (wanted and re.search(r"\d \d", value)):  # math-verify would add or multiply the two
        return False
    if wanted and wanted.places == 0 and not wanted.unit and ARITHMETIC.fullmatch(value):
        with suppress(RuleError):  # a response that breaks off in a sum need not start math-verify
            return evaluate(postfix(value)) == wanted.value
    return _same_expression(value, gold)


def _same_expression(value: str, gold: str) -> bool:
    (value, unit), (gold, gold_unit) = _split_unit(value), _split_unit(gold)
    if not same_unit(read_unit(unit), read_unit(gold_unit)) or re.search(r"squared|cubed|illion|thous", unit):
        return False
    if value.replace(" ", "") == gold.replace(" ", "") and not re.search(r"\d \d", value + gold):
        return True
    try:
        return _WORKER.ask([_latex(gold), _latex(value), SECONDS], STALL)
    except WorkerDied:
        raise RuleError("the answer takes too much time or memory to compare") from None
    except OSError as error:
        raise GraderError(f"math-verify gave no verdict: {error}") from None


def _split_unit(text: str) -> tuple[str, str]:
    unit = TRAILING_WORDS.search(text)
    return (text[: unit.start()], unit[0]) if unit and unit.start() else (text, "")


def _latex(text: str) -> str:
    """A plain number is passed as a fraction, since math-verify knows fewer notations."""
    number = read_quantity(text, decimal_comma=False)
    if number and not number.unit and (number.places is None or "e" in text.lower()):
        return f"\\frac{{{number.value.numerator}}}{{{number.value.denominator}}}"
    return text.replace("°", "")
