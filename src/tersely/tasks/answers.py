"""Find the plain answer in a response."""

import re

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


def marked_answers(text: str) -> list[str]:
    """Readings of the last `Answer:` line, `<answer>` tag, `\\boxed{}` or `####`; none without a mark."""
    marks = [(match.start(), [_tidy(match[1])]) for match in TAG.finditer(text)][-1:] + _boxes(text)[-1:]
    for label in list(LABEL.finditer(text))[-1:]:
        rest = text[label.end() :].strip()
        # A list of words or moves may run on for several lines.
        marks.append((label.start(), [_tidy(rest.partition("\n")[0]), _tidy(rest.partition("\n\n")[0])]))
    for mark in list(HASHES.finditer(text))[-1:]:
        line = text[mark.end() :].strip().partition("\n")[0]
        marks.append((mark.start(), [_tidy(PROSE.split(line)[0])]))
    return max(marks)[1] if marks else []


def unmarked_answers(text: str) -> list[str]:
    """Readings of a text that marks no answer: its last line, and its last paragraph."""
    paragraph = text.strip().strip("`").strip().rpartition("\n\n")[2]
    paragraph = LEAD_IN.split(paragraph)[-1].strip().strip("`").strip()
    return [_tidy(paragraph.rpartition("\n")[2]), _tidy(paragraph)]


def _boxes(text: str) -> list[tuple[int, list[str]]]:
    opened, last = [], None
    for brace in BRACE.finditer(text):
        if brace[0] != "}":
            opened.append(brace)
        elif opened and (opening := opened.pop())[0] != "{":
            last = (opening, brace)
    return [(last[0].start(), [_tidy(text[last[0].end() : last[1].start()])])] if last else []


def _tidy(answer: str) -> str:
    """Drop Markdown, maths delimiters and a full stop from around an answer."""
    answer = TEXT_COMMAND.sub(r" \1 ", answer).strip().removesuffix(".")
    for opening, closing in (("**", "**"), ("\\(", "\\)"), ("\\[", "\\]")):
        answer = answer.removeprefix(opening).removesuffix(closing).strip()
    return answer.replace("\\$", "$").strip("`$ \t\r\n").removesuffix(".")
