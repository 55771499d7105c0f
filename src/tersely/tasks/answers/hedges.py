"""The words that keep a statement from being a commitment: doubts, denials, bounds and alternatives."""

import re

NEAR = 100  # characters in which a word can qualify a value
DECORATION = r"(?:[\s*_`$\"“”:]|\\[()\[\],;!]|\\q?quad)*+"
VALUE = rf"{DECORATION}(?-i:[-−(\[]?(?:[\d\\]|[A-Z](?!')(?! [a-z])))"  # how a number, formula or name begins
SHORT_VALUE = r"[-−]?(?:\d[\d./]*+|(?-i:\(?[A-Z]\b\)?))"

OR = r"(?:\b(?:or|oder|ou|o(?= )|oppure|или|либо)\b|或者?|还是|または|또는)"
MAYBE = r"(?:\b(?:maybe|perhaps|possibly|vielleicht|peut-être|quizás?|tal vez|возможно)\b|也许|或许)"
NOT = r"(?:\b(?:not|cannot|never|neither|nor|nicht|pas|no es|não é|не)\b|n['’]t\b|不是|不等于|不为|不选|\\neq?\b|≠)"
BOUND = (
    r"(?:\b(?:at (?:least|most)|than|(?<!add )(?<!adds )up to|over|under|above|below|beyond|between|exceeds?"
    r"|upwards of|(?:^|(?<=is ))an? (?:minimum|maximum) of|mindestens|höchstens|(?:mehr|weniger) als|au (?:moins|plus)|al menos"
    r"|(?:plus|moins|más|menos) (?:de|que)|более|менее|больше|меньше)\b|至少|至多|最多|[大小多少]于|超过"
    r"|[≤≥]|(?<![-=\w|])[<>]=?|\\(?:[lg]eq?(?:slant)?|[lg]t)\b)"
)
SUPPOSED = r"(?:\b(?:either|if|whether|unless|suppose|(?:could|might|may)(?: also)? be|one of|(?:some|others) say)\b|可能[是为])"
EXCEPT = (
    r"\b(?:except|(?:anything|everything|all) but|instead of|no longer|(?:far|different) from|unlike"
    r"|rules? out|eliminate|exclude|reject|plus or minus|twice|double|(?:half|root|square|multiple) of)\b"
)
FILLER = r"(?:be|equal|to|or|exactly|just|quite|really|even|option|choice|(?:the|my) (?:\w+ )?answer(?: is)?|it is)"
WRONG = r"(?:wrong|incorrect|false|impossible|a mistake|too \w+|(?:an? )?(?:upper|lower) bound)"
IS_WRONG = (
    rf"(?:(?:['’]s|is|was|seems|looks|would be|must be) (?:{WRONG}|not (?:right|correct|it|the \w*? ?answer))"
    r"|(?:isn['’]t|can(?:not|['’]t)(?: be)?|doesn['’]t (?:seem|look)) (?:right|correct|it|the \w*? ?answer)"
    r"|(?:doesn['’]t|does not) (?:work|fit))\b"
)
UNSURE = (
    r"(?:(?:not|n['’]t) (?:sure|certain|think|believe|know|say|true|solve)|\bunsure|I doubt|false that)\b"
)


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


ALTERNATIVE = _pattern(OR, r"\b(?:alternatively|otherwise|also|another|nor)\b")
DOUBT = _pattern(rf"(?:{MAYBE}|{UNSURE})(?!.*\bbut\b)", r"\b(?:wrong|incorrect)(?: answer|$)", rf"^\W*{OR}")
# What stands just before a value, and just after it.
BEFORE = _pattern(rf"(?:{NOT}|{BOUND}|{SUPPOSED}|{EXCEPT})(?:{DECORATION}{FILLER}\b)*{DECORATION}\(?$")
AFTER = _pattern(
    rf"{DECORATION}\)?(?:[,;(]?{DECORATION}(?:{OR}|{MAYBE})|(?:\w+ ?)?[?？]|\+(?!{DECORATION}[\w\\(])|以[上下内]|ではな"
    rf"|(?:,? ?(?:which|that) )?{IS_WRONG}|(?:\w+ )?(?:[(,] ?)?(?:at (?:least|most)|or (?:more|less|fewer|so)|m(?:in|ax)imum|max)\W*$"
    r"|(?:and (?:up|above|over|below)|plus or minus|give or take)\b|±|\\pm\b)"
)
DENIED = _pattern(rf"(?:{NOT}|{EXCEPT})(?:{DECORATION}{FILLER}\b)*{DECORATION}\(?$")
REFUTED = _pattern(rf"\)?{DECORATION}{IS_WRONG}")
# What takes a claim back or offers another, at once or anywhere later.
RETRACTION = _pattern(
    rf"\A\W*(?:{OR}(?!,? (?:equivalently|simply|in other))|{MAYBE}|(?:but )?(?:that|this|it|which) ?{IS_WRONG})",
    rf"\b(?:wait|hmm+|no|actually|oops)\b[^.\n]{{0,30}}?(?:that|this|it) ?{IS_WRONG}",
    r"\b(?:wait|actually),? no\b|\bno,? wait\b|\bscratch that|\bjust kidding|\bI (?:made a mistake|was wrong)",
    r"\blet me (?:redo|start over|try again)|\bI(?: a|['’])m (?:not sure|not certain|unsure)",
    rf"(?:\b(?:wait|no(?=,)|actually|sorry|correction|I mean|alternatively|otherwise|but|though)\b|{MAYBE}),?"
    rf"(?: (?:it|that)(?:['’]s| is| should be)| make that)(?: actually)?{VALUE}",
    rf"(?:\b(?:wait|no(?=,)|actually|sorry|correction|I mean|alternatively|otherwise)\b|{MAYBE}),?{VALUE}\S*(?: \w+)?\W*$",
    rf"\b(?:could|might|may)(?: also| well)? be{VALUE}|{OR} {MAYBE}{VALUE}|\d also works",
    r"\banswer is (?:unknown|unclear|not (?:known|clear))",
    r"\b(?:is|are) (?:also|equally) (?:possible|plausible|correct|right|valid|an answer)|\b(?:another|other) possib",
)
SENTENCE_END = re.compile(
    r"(?<!\b[A-Z][a-z])(?<!\b[a-z]\.[a-z])\.[*$]*+\s+|(?<=\?)\s+|(?<![\d\\])!\s+|[。！\n]\s*"
)
# Where a reason, a check or a rejected rival follows the answer.
ASIDE = _pattern(
    SENTENCE_END.pattern.replace("[A-Z][a-z]", "(?-i:[A-Z][a-z])"),
    r"[,;]? \(?(?:because|since(?! \d{4})|which|where|rather than|instead of|given that|unlike)\b|, (?:as|i\.e\.|that is)\s|，?因为",
    r"(?:[,;]| and| but) \(?not\b|，而?不是|\s[—–-]\s(?=[^\W\d]{2})|—(?=[^\W\d]{2})",
    r" \((?=[^()]*?(?:(?<!\\)\b[^\W\d]{3}|=))(?![^()]*\\)|(?<=\d) \((?=\d+ ?(?:[×*x/]|\\times) ?\d+\)$)",
)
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
    items = [
        re.fullmatch(r"\W*(?:\d\. )?(\d[\d.,/]*|[^\W\d]+|(?:[A-Z]\w*\.? )+[A-Z]\w*)\W*", each)
        for each in (answer, other)
    ]
    if not (items[0] and items[1]):
        return False
    one, two = items[0][1].rstrip(".,"), items[1][1].rstrip(".,")
    return one != two and one[0].isdigit() == two[0].isdigit()
