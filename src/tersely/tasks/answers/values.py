"""Pick out the one number or formula that a statement commits to."""

import re
from itertools import pairwise

from tersely.tasks.answers import hedges
from tersely.tasks.answers.hedges import OR
from tersely.tasks.answers.numbers import UNIT_END, normalise

LETTER = r"[^\W\d_α-ωΑ-Ω]"
FUNCTION = r"(?:arc)?(?:sin|cos|tan|cot|sec(?= ?[(x])|csc|log|ln|exp|mod)h?\b"
SHORT_WORD = r"(?i:is|or|to|of|in|at|it|be|so|we|he|as|if|no|on)\b"
UNSPACED = r"(?:(?!\d)[\u0590-\u0eff\u2e80-\ud7af])+"  # scripts whose words may touch a number
WORD = "|".join(
    (
        rf"{LETTER}+['’]{LETTER}+|{LETTER}{{3,}}|{SHORT_WORD}",
        rf"(?<![-+=*/(])(?<![-+=*/] ){LETTER}{{2}}(?! ?[-+=*/^_)])",  # beside an operator they are variables
        rf"[aAI](?= {LETTER}{{2}}| \d)|[а-яà-ÿ]|o(?= \d)",
    )
)
WORD_START = rf"(?<![A-Za-z\\{{^_])(?<![0-9](?=[a-z]))(?!{FUNCTION})"
WORD_END = rf"(?:[-/]{LETTER}{{2,}}|/[hs]\b|\^\{{?[23]\}}?)*"  # as in km/h and cm^2
# What separates one piece of maths from the next.
PROSE = re.compile(
    rf"{UNSPACED}|{WORD_START}(?:{WORD}){WORD_END}|: |[?\"“”]|=>|->|→|\\(?:Rightarrow|implies)"
)
MATHS = re.compile(r"\d|\\[a-z]|[a-z] ?[-+=^/] ?[a-z]")
BOLD = re.compile(r"\*\*[^*]+\*\*")
# The units inside a calculation, as in "40 minutes + 2 minutes = 42".
OPERAND_UNIT = re.compile(
    rf"(?<=[\d%])(?:[ /](?!{OR}|(?:and|not|to|than)\b)\(?{LETTER}{{2,}}\)?){{1,6}}"
    r"(?= (?:[-+=*/x]|\\times|\\cdot) \**\d)"
)
CONCLUDES = re.compile(r"\b(?:so|which|thus|therefore)\b|(?:, since|\)).*[,=]")
CALCULATION = re.compile(r"[\d)] ?(?:[-+*/]|\\times|\\cdot|\\div)[^=,]*=[^=,]*$")
PREPOSITION = re.compile(
    r"\b(?:in|for|out of|per|on|at|with|from|after|before|during|across|all|each of)(?: the)? +$"
)
LIST_JOIN = re.compile(r"(?:[,;&]|,? ?(?:\b(?:and|but|to|through|und|et|bis|и)|和|到|至)) *$")
OFFERS = re.compile(rf"{OR}|\b(?:versus|vs|else|otherwise|alternatively)\b|\?|{hedges.MAYBE}", re.IGNORECASE)
NUMBER_WORD = r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|\w+ty)\b"
IN_WORDS = re.compile(rf" (?:\w+ )?(?:(?:or|to) {NUMBER_WORD}|and an? (?:half|third|quarter))")
SMALLER_UNIT = re.compile(r" ?(?:hours?|minutes?|feet|foot|ft|dollars?|pounds?|years?|weeks?|days?) ")
UNIT = re.compile(rf" ?{LETTER}+(?:/{LETTER}+|\^\{{?[23]\}}?)?(?: {LETTER}{{2,}}){{0,2}}")

Span = tuple[int, int]


def stated_value(claim: str, marked: bool = True) -> str | None:
    """The value with its unit and its rivals, as in "41, 42". None if there is none, or it is hedged."""
    if re.fullmatch(r"-?\d+(?:[./]\d+)?", text := normalise(claim)):
        return text
    if (statement := _without_aside(text, marked)) is None:
        return None
    statement = OPERAND_UNIT.sub("", statement)
    bold = [each.span() for each in BOLD.finditer(statement)]
    statement = statement.replace("**", "  ")
    if not (named := _mentions(statement)):
        return None if PROSE.search(statement) else statement.strip()
    mentions = [
        (start, end) for start, end in named if not hedges.rejected(statement[:start], statement[end:])
    ]
    if not (chosen := _choose(statement, mentions, bold, marked)):
        return None
    if mentions != named and _is_circumstance(statement, chosen):
        return None
    first = last = mentions.index(chosen)
    rivals = [_are_rivals(statement, one, other, marked) for one, other in pairwise(mentions)]
    while first and rivals[first - 1]:
        first -= 1
    while last < len(rivals) and rivals[last]:
        last += 1
    group = mentions[first : last + 1]
    before, after = statement[: group[0][0]], re.sub(" +", " ", statement[group[-1][1] :])
    if first == last and re.search(rf"{OR}[ *]*$", before):
        return None
    hedged = hedges.qualified(before, after) or hedges.RETRACTION.search(after) or IN_WORDS.match(after)
    if hedged or any(hedges.BEFORE.search(statement[:start][-hedges.NEAR :]) for start, _ in group):
        return None
    joint = " or " if re.search(OR, statement[group[0][1] : group[-1][0]]) else ", "
    return joint.join(_with_unit(statement, mention) for mention in group)


def _without_aside(text: str, marked: bool) -> str | None:
    """An aside comes after the answer, so none starts before the first piece of maths."""
    start = maths.start() if (maths := MATHS.search(text)) else 0
    if not marked and not hedges.RETRACTION.search(text[start:]) and CONCLUDES.search(text, start):
        return text  # the conclusion is still to come
    rest = hedges.without_aside(text[start:])
    return None if rest is None else text[:start] + rest


def _mentions(text: str) -> list[Span]:
    """The stretches of maths between the words."""
    edges = [0, *(edge for word in PROSE.finditer(text) for edge in word.span()), len(text)]
    mentions = []
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        stretch = text[start:end]
        inner = re.sub(r"^(?:[ ,;:*_•]|\.(?!\d)|\) ?|- )+", "", stretch).rstrip(" ,;:.*_(-/")
        if inner.count(")") + inner.count("]") > inner.count("(") + inner.count("["):
            inner = inner.removesuffix(")")
        if MATHS.search(inner):
            offset = start + stretch.index(inner)
            mentions.append((offset, offset + len(inner)))
    return mentions


def _choose(text: str, mentions: list[Span], bold: list[Span], marked: bool) -> Span | None:
    """The one in bold, the result of a calculation, the first after a mark, or else the last."""
    free = [each for each in mentions if not hedges.BEFORE.search(text[: each[0]][-hedges.NEAR :])]
    main = [each for each in free if not _is_circumstance(text, each)]
    if not (candidates := main or (free if free == mentions else [])):
        return None
    stressed = [each for each in free if any(start < each[1] < end for start, end in bold)]
    if len(stressed) == 1:
        return stressed[0]
    results = [(start, end) for start, end in candidates if "=" in text[start:end]]
    if marked and not results and not text[: candidates[0][0]].strip("* "):
        return candidates[0]
    return results[-1] if marked and results else candidates[-1]


def _is_circumstance(text: str, mention: Span) -> bool:
    """As in "after 3 days" and "out of 400", but not in "for 42 dollars"."""
    before, value, after = text[: mention[0]].lower(), text[slice(*mention)], text[mention[1] :]
    is_counted = before.endswith("out of ") or re.match(r" +(?!dollar|cent|euro)\w", after)
    return bool(is_counted and "=" not in value and PREPOSITION.search(before[-hedges.NEAR :]))


def _are_rivals(text: str, one: Span, other: Span, marked: bool) -> bool:
    between = text[one[1] : other[0]]
    if OFFERS.search(between) or SMALLER_UNIT.fullmatch(between) or not between.strip("* "):
        return True
    if not (join := LIST_JOIN.search(between)) or CALCULATION.search(text[slice(*other)]):
        return False
    unit_words = len(between[: join.start()].split())
    return unit_words <= (3 if marked else 1) and not ("," in join[0] and _is_circumstance(text, one))


def _with_unit(text: str, mention: Span) -> str:
    value = " ".join(text[slice(*mention)].split())
    if CALCULATION.search(value):  # earlier calculations in it are working
        value = re.sub(r"^(?:[^=,]*\d ?(?:[-+*/]|\\times)[^=,]*=[^=,]*, )+", "", value)
    unit = UNIT.match(re.sub(" +", " ", text[mention[1] :]))
    words = re.split(OR, UNIT_END.sub("", unit[0]))[0] if unit else ""
    return value + words.rstrip()
