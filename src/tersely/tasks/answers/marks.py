"""Where a response marks an answer."""

import re
from typing import Literal, NamedTuple

LABEL = re.compile(  # "check your answer:" introduces no answer
    r"[Aa](?i:nswer(?<!\wanswer)(?<!check your answer)(?<!check (?:our|the) answer))[*_ ]{0,4}:[*_]{0,2}"
)
TAG = re.compile(r"<answer>((?:(?!</?answer>).)*+)</answer>", re.IGNORECASE | re.DOTALL)
BRACE = re.compile(r"\\boxed\{|[{}]")
TEXT_COMMAND = re.compile(r"\\text\{([^{}]*)\}")
LEAD_IN = re.compile(r"\b(?:answer|solution|expression|ladder|moves) (?:is|are)\b:?", re.IGNORECASE)
# GSM8K's marks, not headings.
HASHES = re.compile(r"####[ \t]*+(?=[-$\d\\])(?!\d+\. +[A-Z*])|^A:", re.MULTILINE)
PROSE = re.compile(r"(?<=\d)[.,]?\s+(?=[^\W\d_]{2})|(?<=\d)\.\s")  # where words follow a number


class Mark(NamedTuple):
    """A box or a tag holds its answer. The other kinds stand before theirs."""

    start: int
    end: int
    kind: Literal["box", "tag", "label", "hashes", "phrase"]
    content: str | None = None


def find_marks(text: str) -> list[Mark]:
    """Every `\\boxed{}`, `<answer>` tag, `Answer:` and `####`, in order."""
    marks = [Mark(*match.span(), "tag", match[1]) for match in TAG.finditer(text)]
    marks += [Mark(*match.span(), "label") for match in LABEL.finditer(text)]
    marks += [Mark(*match.span(), "hashes") for match in HASHES.finditer(text)]
    return sorted(marks + _boxes(text))


def marked_answers(text: str) -> list[str]:
    """Readings of the last mark, whatever stands around it; none without a mark."""
    if not (marks := find_marks(text)):
        return []
    if (last := marks[-1]).content is not None:
        return [tidy(last.content)]
    rest = text[last.end :].strip()
    line = rest.partition("\n")[0]
    if last.kind == "hashes":
        return [tidy(PROSE.split(line)[0])]
    return [tidy(line), tidy(rest.partition("\n\n")[0])]  # a list of words or moves may fill several lines


def unmarked_answers(text: str) -> list[str]:
    """Readings of a text that marks no answer: its last line, and its last paragraph."""
    paragraph = text.strip().strip("`").strip().rpartition("\n\n")[2]
    paragraph = LEAD_IN.split(paragraph)[-1].strip().strip("`").strip()
    return [tidy(paragraph.rpartition("\n")[2]), tidy(paragraph)]


def tidy(answer: str) -> str:
    """Drop Markdown, maths delimiters and a full stop from around an answer."""
    answer = TEXT_COMMAND.sub(r" \1 ", answer).strip().removesuffix(".")
    for opening, closing in (("**", "**"), ("\\(", "\\)"), ("\\[", "\\]")):
        answer = answer.removeprefix(opening).removesuffix(closing).strip()
    return answer.replace("\\$", "$").strip("`$ \t\r\n").removesuffix(".")


def _boxes(text: str) -> list[Mark]:
    """The outermost ones."""
    opened, boxes = [], list[tuple[re.Match[str], re.Match[str]]]()
    for brace in BRACE.finditer(text):
        if brace[0] != "}":
            opened.append(brace)
        elif opened and (opening := opened.pop())[0] != "{":
            while boxes and boxes[-1][0].start() > opening.start():
                boxes.pop()
            boxes.append((opening, brace))
    return [Mark(left.start(), right.end(), "box", text[left.end() : right.start()]) for left, right in boxes]
