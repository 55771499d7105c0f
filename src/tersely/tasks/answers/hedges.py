"""The words that keep a statement from being a commitment: doubts, denials, bounds and alternatives."""

import re

NEAR = 100  # characters in which a word can qualify a value
DECORATION = r"(?:[\s*_`$\"“”:]|\\[()\[\],;!]|\\q?quad)*+"
# How a number, a formula or a name begins.
VALUE = rf"{DECORATION}(?-i:[-−(\[]?(?![AI]['’]|[AI] [a-z])[\d\\A-Z])"


def _any(words: str, *patterns: str) -> str:
    """A pattern for whole words, which `|` separates, and for what needs no space around it."""
    alternatives = "|".join((rf"\b(?:{words})\b", *patterns))
    return f"(?:{alternatives})"


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


OR = _any("or|oder|ou|o(?= )|oppure|или|либо", "或者?|还是|または|또는")
MAYBE = _any("maybe|perhaps|possibly|vielleicht|peut-être|quizás?|tal vez|возможно", "也许|或许")
NOT = _any(
    "not|cannot|never|neither|nor|no longer|nicht|pas|no es|não é|не",
    r"n['’]t\b|\\neq?\b|≠",
    "不是|不等于|不为|不选",
)
EXCEPT = _any(
    "except|(?:anything|everything|all) but|instead of|(?:far|different) from|unlike"
    "|rules? out|eliminate|exclude|reject"
)
BOUND = _any(
    "at (?:least|most)|than|(?<!add )(?<!adds )up to|over|under|above|below|beyond|between|exceeds?"
    "|upwards of|(?:^|(?<=is ))an? (?:minimum|maximum) of|mindestens|höchstens|(?:mehr|weniger) als"
    "|au (?:moins|plus)|al menos|(?:plus|moins|más|menos) (?:de|que)|более|менее|больше|меньше",
    "至少|至多|最多|[大小多少]于|超过",
    r"[≤≥]|(?<![-=\w|])[<>]=?|\\(?:[lg]eq?(?:slant)?|[lg]t)\b",
)
SUPPOSED = _any(
    "either|if|whether|unless|suppose|(?:could|might|may)(?: also)? be|one of|(?:some|others) say",
    "可能[是为]",
)
OPERATES = _any("plus or minus|twice|double|(?:half|root|square|multiple) of")
UNSURE = _any(
    "unsure|I doubt|false that", r"(?:not|n['’]t) (?:sure|certain|think|believe|know|say|true|solve)\b"
)
WRONG = _any(r"wrong|incorrect|false|impossible|a mistake|too \w+|(?:an? )?(?:upper|lower) bound")
RIGHT = _any(r"right|correct|it|the (?:\w+ )?answer")
IS_WRONG = (
    rf"(?:(?:['’]s|is|was|seems|looks|would be|must be) (?:{WRONG}|not {RIGHT})"
    rf"|(?:isn['’]t|can(?:not|['’]t)(?: be)?|doesn['’]t (?:seem|look)) {RIGHT}"
    r"|(?:doesn['’]t|does not) (?:work|fit)\b)"
)
SECOND_THOUGHT = _any("wait|no(?=,)|actually|sorry|correction|I mean|alternatively|otherwise", MAYBE)
FILLER = _any(
    r"be|equal|to|or|exactly|just|quite|really|even|option|choice|it is|the (?:\w+ )?answer(?: is)?"
)
UP_TO_VALUE = rf"(?:{DECORATION}{FILLER})*{DECORATION}\(?$"

ALTERNATIVE = _pattern(OR, _any("alternatively|otherwise|also|another|nor"))
# What hedges a value from anywhere earlier in its sentence, from just before it, and from just after it.
DOUBT = _pattern(rf"(?:{MAYBE}|{UNSURE})(?!.*\bbut\b)", r"\b(?:wrong|incorrect)(?: answer| ?$)", rf"^\W*{OR}")
BEFORE = _pattern(rf"(?:{NOT}|{EXCEPT}|{BOUND}|{SUPPOSED}|{OPERATES}){UP_TO_VALUE}")
AFTER = _pattern(
    rf"{DECORATION}\)?(?:"
    rf"[,;(]?{DECORATION}(?:{OR}|{MAYBE})|(?:\w+ ?)?[?？]"  # 42, or 43; 42 km?
    rf"|(?:,? ?(?:which|that) )?{IS_WRONG}|ではな"  # 42, which is wrong
    r"|(?:\w+ )?(?:[(,] ?)?(?:at (?:least|most)|or (?:more|less|fewer|so)|m(?:in|ax)imum|max)\W*$"
    rf"|\+(?!{DECORATION}[\w\\(])|and (?:up|above|over|below)\b|以[上下内]"  # 42+
    r"|plus or minus|give or take|±|\\pm\b)"
)
DENIED = _pattern(rf"(?:{NOT}|{EXCEPT}){UP_TO_VALUE}")
REFUTED = _pattern(rf"\)?{DECORATION}{IS_WRONG}")
# What takes a claim back or offers another: the first of these at once, and the rest anywhere later.
RETRACTION = _pattern(
    rf"\A\W*(?:{OR}(?!,? (?:equivalently|simply|in other))|{MAYBE}|not\W*$)",
    rf"(?:\A\W*(?:but )?|\b(?:wait|hmm+|no|actually)\b[^.\n]{{0,30}}?)(?:that|this|it|which) ?{IS_WRONG}",
    _any("(?:wait|actually),? no|no,? wait|scratch that|just kidding|let me (?:redo|start over|try again)"),
    _any("I (?:made a mistake|was wrong)|I(?: a|['’])m (?:not sure|not certain|unsure)"),
    _any("answer is (?:unknown|unclear|not known|not clear)|(?:another|other) possib[a-z]+"),
    rf"(?:{SECOND_THOUGHT}|\bbut|\bthough),? (?:it['’]s|it is|it should be|make that)(?: actually)?{VALUE}",
    rf"{SECOND_THOUGHT},?{VALUE}\S*(?: \w+)?\W*$",
    rf"(?:\b(?:could|might|may)(?: also| well)? be|{OR} {MAYBE}){VALUE}",
    r"\b(?:is|are) (?:also|equally) (?:possible|plausible|correct|right|valid|an answer)|\d also works",
)
# A full stop ends no sentence in "St. Louis" or "p.m. today", nor an exclamation mark in a factorial.
SENTENCE_END = re.compile(
    r"(?<!\b(?-i:[A-Z][a-z]))(?<!\b[a-z]\.[a-z])\.[*$]*+\s+|(?<=\?)\s+|(?<![\d\\])!\s+|[。！\n]\s*"
)
# Where a reason, a check or a rejected rival follows the answer.
ASIDE = _pattern(
    SENTENCE_END.pattern,
    r"[,;]? \(?(?:because|since(?! \d{4})|which|where|rather than|instead of|given that|unlike)\b|，?因为",
    r", (?:as|i\.e\.|that is)\s|(?:[,;]| and| but) \(?not\b|，而?不是|(?:\s[—–-]\s|—)(?=[^\W\d]{2})",
    r" \((?=[^()]*?(?:(?<!\\)\b[^\W\d]{3}|=))(?![^()]*\\)",  # a remark in brackets
    r"(?<=\d) \((?=\d+ ?(?:[×*x/]|\\times) ?\d+\)$)",  # 42 (6 * 7)
)
BARE_VALUE = re.compile(r"\W*+(?:\d\. )?(\d[\d.,/]*+|(?:[A-Z]\w*+\.? )+[A-Z]\w*+|[^\W\d]++)\W*")
ASSIGNMENT = re.compile(r"\W*+([a-z]) ?= ?(-?\d++)\W*")
ENDS_IN_A_VERB = _pattern(r"\b(?:is|are|was|be)\W*$")


def qualified(before: str, after: str) -> bool:
    """Whether the text on either side of a value doubts it, denies it or makes it a bound."""
    return bool(DOUBT.search(before) or BEFORE.search(before[-NEAR:]) or AFTER.match(after))


def rejected(before: str, after: str) -> bool:
    """Whether a value is named only to be ruled out, as 41 is in "not 41 but 42"."""
    return bool(DENIED.search(before[-NEAR:]) or REFUTED.match(after))


def without_aside(claim: str) -> str | None:
    """A claim without the reasons that follow it. None if they take it back or name a rival."""
    asides = (each for each in ASIDE.finditer(claim, 1) if not ENDS_IN_A_VERB.search(claim[: each.start()]))
    if not (aside := next(asides, None)):
        return claim
    head, rest = claim[: aside.start()], claim[aside.end() :]
    if SENTENCE_END.fullmatch(aside[0]) and is_rival(head, rest):
        return None
    rejected_too = "not" in aside[0] and rest.strip(" .)") == head.strip()
    offers = re.search(rf"{OR}{VALUE}\S*\W*$", rest, re.IGNORECASE) and "not" not in aside[0]
    retracted = RETRACTION.search(rest) or AFTER.match(claim[aside.start() :])
    return None if rejected_too or offers or retracted else head


def is_rival(answer: str, other: str) -> bool:
    """Whether both are bare values of one sort, as the items of a list are."""
    if (first := ASSIGNMENT.fullmatch(answer)) and (second := ASSIGNMENT.fullmatch(other)):
        return first[1] == second[1] and first[2] != second[2]
    items = [BARE_VALUE.fullmatch(answer), BARE_VALUE.fullmatch(other)]
    if not (items[0] and items[1]):
        return False
    one, two = items[0][1].rstrip(".,"), items[1][1].rstrip(".,")
    return one != two and one[0].isdigit() == two[0].isdigit()
