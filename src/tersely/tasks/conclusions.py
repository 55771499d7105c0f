"""Where prose first concludes the right answer. docs/audit.md states and measures these heuristics."""

import re
from functools import lru_cache

DIGITS = r"(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?|\.\d++"
NUMBER = rf"(?:(?<![\w)])[-−])?[$€£]?(?<![\w.])(?:{DIGITS})(?:/\d++)?"
NEAR = 200  # characters in which to look for the rest of a sentence
SENTENCE_END = re.compile(r"[.!?](?=\s|$)|\n")
FILLER = r"[\s:*$\\(\[{\"']*+"
DECLARES = re.compile(
    rf"(?:(?:answer|result|solution)\b[^.\n\d]{{0,30}}?(?:\bis|\bbe|\bas|\bwas|'s|:|>)|boxed|####|\bA:)"
    rf"(?:{FILLER}(?:indeed|just|still|probably|option|choice|text))*{FILLER}$",
    re.IGNORECASE,
)
CONCLUDES = re.compile(r"\b(?:so|therefore|thus|hence|total|altogether|finally|which means)\b", re.IGNORECASE)
DOUBTS = re.compile(r"\b(?:not|if|whether|suppose|assume|unless)\b|n't\b", re.IGNORECASE)
LOOKS_BACK = re.compile(
    r"wait|check|verify|confirm|make sure|alternatively|answer|hmm|another", re.IGNORECASE
)
ANY_NUMBER = re.compile(NUMBER)
RESULT = re.compile(rf"= *\$?({NUMBER})(?! *[-+*/×÷\d])")


def sentence_end(text: str, at: int) -> int:
    return end.end() if (end := SENTENCE_END.search(text, at)) else len(text)


def in_words(question: str, gold: str, text: str, correct: bool) -> int | None:
    """The gold answer counts where it is declared, or ends a calculation that the text then rests on."""
    numeric = bool(ANY_NUMBER.fullmatch(gold))
    given = set(ANY_NUMBER.findall(question))
    for mention in _mentions(gold).finditer(text):
        start, end = mention.span()
        if start and (
            text[start - 1].isalnum()
            or re.fullmatch(r"\d[.,/]|[\s=$][-−]|.\^", text[max(0, start - 2) : start])
        ):
            continue
        before = SENTENCE_END.split(text[max(0, start - NEAR) : start].rstrip())[-1]
        after = text[end : sentence_end(text[end : end + NEAR], 0) + end]
        if DOUBTS.search(before[-40:]) or re.match(r"\s*(?:[-+*/×÷^]|\\times|\\cdot|or\b)\s*\$?[\d(]", after):
            continue
        if DECLARES.search(before):
            return start
        if len(gold) == 1 and not numeric:  # a lone letter turns up everywhere
            continue
        yields = CONCLUDES.search(before) or (correct and "=" in before[-6:])
        if not yields or re.search(r"\d|\?$", after):
            continue
        # A result that is only a stage on the way is followed by a calculation of something new.
        following = text[end : end + 2 * NEAR]
        onward = next(
            (m for m in RESULT.finditer(following) if m[1] != mention[0] and m[1] not in given), None
        )
        if not onward or LOOKS_BACK.search(following, 0, onward.start()):
            return start
    return None


@lru_cache(maxsize=2**10)
def _mentions(gold: str) -> re.Pattern[str]:
    """The spellings of an answer. What precedes one is checked apart, which makes the search far quicker."""
    plain = re.sub(r"\\(?:left|right|[!,; ])", "", gold.partition(" (entry")[0])
    spellings = {
        plain,
        plain.replace(r"\frac", r"\dfrac"),
        re.sub(r"\\d?frac\{(\w+)\}\{(\w+)\}", r"\1/\2", plain),
    }
    if re.fullmatch(r"-?[\d,]{1,30}(?:\.0+)?", plain) and (digits := re.sub(r",|\.0+", "", plain)).strip("-"):
        either = "|".join(map(re.escape, {digits, f"{int(digits):,}"}))
        return re.compile(rf"(?:{either})(?:\.0+)?(?!\w|[.,/]\d)")
    loose = (" ?".join(map(re.escape, each.replace(" ", "")[:200])) for each in spellings)
    return re.compile(rf"(?:{'|'.join(loose)})(?!\w)", re.IGNORECASE if len(plain) > 1 else 0)
