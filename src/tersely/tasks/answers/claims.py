"""Find what a response finally claims. Whatever hedges the claim stays in its text, and so fails it."""

import re
from itertools import pairwise
from typing import NamedTuple

from tersely.tasks.answers import hedges
from tersely.tasks.answers.hedges import DECORATION, NEAR, OR, SENTENCE_END, VALUE
from tersely.tasks.answers.marks import Mark, find_marks, tidy

LONGEST = 2_000  # characters in a claim, and in the end of a text that is searched for an unmarked one
PHRASE = re.compile(
    r"(?=[acfrsо答정故])(?:"  # their first letters, which makes the search several times quicker
    r"(?<!if the )(?<!whether the )\b(?:answer(?: to [^.\n]{1,40}?)?|correct (?:option|choice)"
    r"|(?P<weak>solution)) (?:is|are|(?:should|must|would) be)\b:?|\bfinal answer\**(?=\n)"
    r"|\b(?:réponse|respuesta|resposta|risposta|antwort|ответ)(?: final\w*| correct\w*)?"
    r"(?:[* ]*:\**| (?:est|es|é|è|ist|lautet)\b:?)"
    r"|(?:答案|答え|정답|答)\**(?:[是为為は은][:：]?|[:：])|故选|answer：)",
    re.IGNORECASE,
)
APPROVAL = re.compile(r"\s*(?:indeed )?(?:correct|right|valid|reasonable|consistent|verified|confirmed)\b")
STARTS_WITH_VALUE = re.compile(rf"{DECORATION}(?:not )?{VALUE}")
STARTS_WITH_PROSE = re.compile(r"[^\W\d_]{2}[^.\n]{8}")
OPENING = re.compile(r"(?:\s|\\\[|\$\$|```\w*\n|\*\*(?=\s))*+")
CHECK = re.compile(r"\W*(?:(?:let(?: me|'s| us)|to|we can) )?(?:double.)?(?:check|verif)", re.IGNORECASE)
EXPLAINS = re.compile(r"\W*(?:expla|reason|check|verif|here|this|because|step|solution|work)", re.IGNORECASE)
ANSWER_FIRST = re.compile(r"[^\n=:]{1,40}\n\W*(?:explanation|reason|(?:this is )?because)", re.IGNORECASE)
MOVES_ON = re.compile(
    r"\b(?:wait|no|actually|wrong|mistake|correction|sorry|final(?:ly)?|so|thus|hence|therefore)\b",
    re.IGNORECASE,
)
SHORT_VALUE = r"[-−]?(?:\d[\d./]*+|\(?[A-Z]\b\)?)"
JOIN = rf"{DECORATION}(?:,|;|/|-|–|\band\b|\bto\b){DECORATION}"
# A rival on either side of a box, as in "41 or \boxed{42}" and "\boxed{42}, 43".
RIVAL_BEFORE = re.compile(
    rf"(?:\S+ ?{OR}(?: \w ?=)?{DECORATION}|(?:^|(?<=is|.:)|between|from){DECORATION}{SHORT_VALUE}{JOIN})$"
)
RIVAL_AFTER = re.compile(rf"{JOIN}{SHORT_VALUE}\W*$|{DECORATION}(?:\w+,? )?\(?{OR}{VALUE}")
# "She needs at least \boxed{3} buses" answers a question that asks for the bound.
ASKED_BOUND = re.compile(
    r"\b(?:needs?|must|can|requires?|ha(?:s|ve) to)\b.*(?<!be )(?:at least|at most|up to)\W*$"
)


class Claim(NamedTuple):
    text: str
    marked: bool  # the answer comes first in it. In an unmarked sentence it comes last


def find_claim(text: str, wanted: str = r"\w") -> Claim:
    """The last marked answer, or else the last line in which the pattern `wanted` is found."""
    marks, loose = _marks(text)
    if marks and _heads_working(text, marks[-1]):
        marks, loose = [], [mark for mark in loose if mark > marks[-1]]
    if marks:
        return Claim(_marked(text, marks), True)
    if loose and not _heads_working(text, loose[-1]) and re.search(wanted, claim := _marked(text, loose)):
        return Claim(claim, True)
    return Claim(_unmarked(text[loose[-1].end if loose else 0 :][-LONGEST:], wanted), False)


def hedged_answer(text: str) -> str | None:
    """The last box or tag with the words that hedge it, if any do. For tasks that read answers themselves."""
    marks = find_marks(text)
    if not marks or (content := marks[-1].content) is None:
        return None
    return claim if (claim := _marked(text, marks)) != tidy(content) else None


def _marks(text: str) -> tuple[list[Mark], list[Mark]]:
    """Firm marks, and phrases such as "the answer is" that no value follows."""
    marks, loose = find_marks(text), list[Mark]()
    if "\nB:" in text:  # then "A:" is one of the options
        marks = [mark for mark in marks if not text.startswith("A:", mark.start)]
    held_until = max((mark.end for mark in marks if mark.content is not None), default=0)
    near_last = marks[-1].start - NEAR if marks else 0  # an earlier phrase is neither the claim nor its rival
    for phrase in PHRASE.finditer(text, max(held_until, near_last)):
        if not APPROVAL.match(text, phrase.end()):
            firm = not phrase["weak"] and STARTS_WITH_VALUE.match(text, phrase.end())
            (marks if firm else loose).append(Mark(*phrase.span(), "phrase"))
    return sorted(marks), loose


def _heads_working(text: str, mark: Mark) -> bool:
    """Some models head their whole reply, working and all, with "Answer:"."""
    rest = text[mark.end : mark.end + LONGEST].strip()
    opens_line = text[: mark.start].rpartition("\n")[2].strip("*# ").lower() in ("", "final")
    if mark.content is not None or not (opens_line and "=" in rest and STARTS_WITH_PROSE.match(rest)):
        return False
    first_line, sentences = rest.partition("\n")[0].strip(), SENTENCE_END.split(rest)
    runs_on = first_line.endswith((":", "：")) or len(SENTENCE_END.split(first_line.rstrip("。"))) > 1
    return runs_on and len(sentences) > 3 and not EXPLAINS.match(sentences[1])


def _content(text: str, mark: Mark) -> tuple[str, int]:
    """A mark's answer, and where that ends."""
    if mark.content is not None:
        return tidy(mark.content), mark.end
    start = OPENING.match(text, mark.end).end()  # type: ignore[union-attr]
    line = text[start:].partition("\n")[0]
    if line.rstrip("* ").endswith((":", "：")):  # it only introduces the next
        following = OPENING.match(text, start + len(line)).end()  # type: ignore[union-attr]
        next_line = text[following:].partition("\n")[0]
        return tidy(f"{line} {next_line}"), following + len(next_line)
    return tidy(line), start + len(line)


def _marked(text: str, marks: list[Mark]) -> str:
    claim, end = _content(text, last := marks[-1])
    if not claim:
        return ""
    first, answers = last, {claim}
    for later, earlier in pairwise(marks[:-10:-1]):
        answer, answer_end = _content(text, earlier)
        if earlier.content is None and answer_end > later.start:  # they share a line
            if later.kind != earlier.kind:
                continue
            sentence = SENTENCE_END.split(text[earlier.end : later.start], 1)[0]
            answer, answer_end = tidy(sentence), earlier.end + len(sentence)
        between = text[answer_end : later.start]
        offered = len(between) < NEAR and hedges.ALTERNATIVE.search(between)
        listed = earlier.kind == later.kind and len(between) < NEAR / 3 and len(answer) < NEAR
        if not (offered or listed) or MOVES_ON.search(f"{answer} {between}"):
            break
        if answer and answer not in answers:
            claim = f"{answer}{' or ' if offered else ', '}{claim}"
        first, answers = earlier, answers | {answer}
    line_before = text[max(0, first.start - LONGEST) : first.start].rpartition("\n")[2]
    before = SENTENCE_END.split(line_before.rstrip(" "))[-1]
    return _qualifier(before, first) + claim + _sequel(claim, text[end : end + LONGEST], last)


def _qualifier(before: str, mark: Mark) -> str:
    """The words before a mark that hedge its answer."""
    found = hedges.DOUBT.search(before)
    if mark.content is not None and not ASKED_BOUND.search(before[-NEAR:]):
        found = found or hedges.BEFORE.search(before[-NEAR:]) or RIVAL_BEFORE.search(before[-NEAR:])
    return f"{found[0].strip()} " if found else ""


def _sequel(claim: str, after: str, mark: Mark | None = None) -> str:
    """The words after a claim that hedge it or take it back."""
    if not (after := after.replace("</answer>", "")):
        return ""
    sentence = SENTENCE_END.split(after, 1)[0]
    if mark and mark.content is not None and (hedges.AFTER.match(sentence) or RIVAL_AFTER.match(sentence)):
        return " " + tidy(sentence.lstrip("$*").removeprefix("\\)"))
    if retraction := hedges.RETRACTION.search(after):
        return f". {' '.join(after[retraction.start() :].split()).lstrip('.$* ')[:NEAR]}"
    next_line = after.strip().partition("\n")[0]
    return f", {tidy(next_line)}" if after.startswith("\n") and hedges.is_rival(claim, next_line) else ""


def _unmarked(text: str, wanted: str) -> str:
    lines = text.strip().strip("`").split("\n")
    if ANSWER_FIRST.match(text.strip()) and re.search(wanted, lines[0]):
        del lines[1:]
    while lines and (not re.search(wanted, lines[-1]) or CHECK.match(lines[-1])):
        lines.pop()
    if not lines:
        return ""
    claim, after = tidy(lines[-1]), text.rpartition(lines[-1])[2]
    if len(lines) > 1 and hedges.is_rival(lines[-2], claim):
        claim = ", ".join(tidy(re.sub(r"^\d\. ", "", line)) for line in lines[-2:])
    return claim + _sequel(claim, after)


def last_sentence(line: str, wanted: str) -> str:
    """The last sentence of an unmarked line in which `wanted` is found, or all of it if that is hedged."""
    sentences = SENTENCE_END.split(line)
    for place in reversed(range(len(sentences))):
        if re.search(wanted, sentence := sentences[place]) and not CHECK.match(sentence):
            if place and hedges.is_rival(sentences[place - 1], sentence):
                return f"{sentences[place - 1]}, {sentence}"
            return sentence + _sequel(sentence, ". ".join(sentences[place + 1 :]))
    return line
