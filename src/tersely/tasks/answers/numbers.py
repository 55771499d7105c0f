"""Read and compare plain numbers, in any common notation and with their units."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "⁄": "/", "×": r" \times ", "·": r" \cdot ", "÷": "/", "π": r"\pi ", "∞": r"\infty "}
    | {
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "±": r"\pm ",
        "∪": r"\cup ",
        "≈": "=",
        "、": ", ",
        "，": ", ",
    }
    | {fraction: f" {unicodedata.normalize('NFKC', fraction).replace('⁄', '/')}" for fraction in "½⅓⅔¼¾⅕⅙⅛"}
)
REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it|sf)|mbox|boxed)\s*\{([^{}]*)\}", r" \1 "),
        (r"\{,\}|,\\!\s*", ","),
        (r"(?<!\\)\\[()\[\]!]|\\?\$|`|\\(?:left|right|displaystyle)\b", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad|(?<!\d)~|&(?==)", " "),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\approx", "="),
        (r"\\%", "%"),
        (r"(?<=\d) : (?=\d)", ":"),
        (r"\s*\^\s*(?:\{\s*\\circ\s*\}|\\circ)|\\degree", "°"),
        (r"(?<=[0-9a-z)])\*\*(?=[0-9a-z(])", "^"),
        (r"(?<=\d) x (?=\d)", r" \\times "),
        (r"(?:√|(?<![\\a-z])sqrt) ?(?:\(([^()]*)\)|([\d.]*\d|[a-z]))", r"\\sqrt{\1\2}"),
        (r"√", r"\\sqrt"),
        (r"(?<![\\A-Za-z])pi\b", r"\\pi"),
        (r">=", r"\\ge "),
        (r"<=", r"\\le "),
        (r"(?<!\d)!=|=/=|\\not ?=", r"\\ne "),
        (r"(?<=\d) (?:times|multiplied by) (?=\d)", r" \\times "),
        (r"(?<=\d) divided by (?=\d)", " / "),
        (r"(?<=\d) plus (?=\d)", " + "),
        (r"\b(?:minus|negative) (?=\d)", "-"),
        (r"[✓✔✅🎉\ufe0f]", ""),
        (r"\s+", " "),
        (r" (?=\^)", ""),
    )
]
SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")

GROUPED = r"[1-9]\d{0,2}(?P<separator>[, '])\d{3}(?:(?P=separator)\d{3})*+(?:\.\d++)?"
CONTINENTAL = r"[1-9]\d{0,2}(?:[. ]\d{3})++,\d++|[1-9]\d{0,2}(?:\.\d{3}){2,}+|\d++,\d++"
QUANTITY = re.compile(
    r"(?P<currency>[€£¥])? ?(?P<sign>[-+])? ?[€£¥]?(?:"
    r"(?:(?P<whole>\d++) ?)?"
    r"(?:(?P<top>\d++) ?/ ?(?P<bottom>\d++)|\\frac\{(?P<over>\d++)\}\{(?P<under>\d++)\})"
    rf"|(?:(?P<grouped>{GROUPED})|(?P<plain>\d*+\.?\d++|\d++)|(?P<continental>{CONTINENTAL}))"
    r"(?:(?:[eE]| ?(?:\\times|\\cdot|\*|x) ?10\^)[{(]?(?P<exponent>[-+]?\d{1,3})[})]?)?"
    r")(?P<unit> ?(?:[%°€£¥]|[^\W\d_])(?:[^\W\d_]|[ /%°.'’-]|\^\{?[23]\}?)*+)?"
)
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
SCALES |= {"trillion": 10**12, "万": 10**4, "亿": 10**8}
SPELLINGS = """
    %,percent,pct  °,degree,deg,度  radian,rad  dollar,usd  cent  €,euro,eur  £,gbp  ¥,yen,yuan
    s,sec,second  ms  min,minute  h,hr,hour  day  week  month  year,yr  mm,millimeter,millimetre
    cm,centimeter,centimetre  m,meter,metre  km,kilometer,kilometre  inch,inche  ft,foot,feet  yd,yard
    mi,mile  mph  mg,milligram  g,gram  kg,kilogram  lb,pound  oz,ounce  ml,milliliter,millilitre
    l,liter,litre  gal,gallon  th,st,nd,rd  c,celsiu  f,fahrenheit
"""  # each without a final s
UNITS = {spelling: names.split(",")[0] for names in SPELLINGS.split() for spelling in names.split(",")}
# Words after a number that change its value, and words that end its unit.
OPERATIONS = re.compile(
    r"\b(?:squared|cubed|factorial|half|halves|thirds?|quarters? of|sin|cos|tan|log|ln)\b"
)
UNIT_END = re.compile(r"\b(?:in|an?|the|to|of|for|from|at|on|is|are|and|each|total|left|now|altogether)\b.*")
PLACES = 6  # a decimal with this many stands for the fraction that it rounds


class Quantity(NamedTuple):
    value: Fraction
    unit: frozenset[str]
    places: int | None  # after the decimal point; None for a fraction


def normalise(text: str) -> str:
    """One spelling for each symbol, without the LaTeX that only sets type."""
    if text.isascii() and text.isalnum() and text != "pi":
        return text
    text = SUPERSCRIPT.sub(lambda raised: f"^{{{unicodedata.normalize('NFKC', raised[0])}}}", text)
    text = unicodedata.normalize("NFKC", text.translate(SYMBOLS)).translate(SYMBOLS)
    for pattern, replacement in REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip()


def read_quantity(text: str, decimal_comma: bool = True) -> Quantity | None:
    """None unless the normalised text is one number, with at most a unit after it."""
    if not (parts := QUANTITY.fullmatch(text)) or (parts["continental"] and not decimal_comma):
        return None
    unit = parts["unit"] or ""
    first = _unit_name(re.split(r"[ /^.]", unit.strip())[0])
    attached = not unit.startswith(" ")
    is_variable = first.isascii() and first.isalpha() and (attached or len(first) == 1)
    if OPERATIONS.search(unit) or (is_variable and not _is_unit(unit, first)):
        return None
    if top := parts["top"] or parts["over"]:
        if not (bottom := int(parts["bottom"] or parts["under"])):
            return None
        value, places = int(parts["whole"] or 0) + Fraction(int(top), bottom), None
    else:
        continental = (parts["continental"] or "").replace(".", "").replace(",", ".")
        digits = re.sub("[, ']", "", parts["grouped"] or parts["plain"] or continental)
        value, places = Fraction(f"{digits}e{parts['exponent'] or 0}"), len(digits.partition(".")[2])
    for word, scale in SCALES.items():
        if unit.lstrip().lower().startswith(word):
            value, unit = value * scale, unit.lstrip()[len(word) :]
    return Quantity(-value if parts["sign"] == "-" else value, read_unit(parts["currency"] or unit), places)


def read_unit(text: str) -> frozenset[str]:
    text = UNIT_END.sub("", re.sub("[{}]", "", text.lower()))
    text = re.sub(r"\bcubic (\w+)", r"\1^3", re.sub(r"\b(?:square|sq\.?) (\w+)", r"\1^2", text))
    words = re.findall(r"([%°€£¥]|[^\W\d]+)(\^\d)?", text.replace("mph", "mi h"))
    return frozenset(_unit_name(word) + power for word, power in words if word != "per")


def same_unit(given: frozenset[str], wanted: frozenset[str]) -> bool:
    """Either may leave the unit out, or add words to it."""
    return given <= wanted or wanted <= given


def same_quantity(given: Quantity, wanted: Quantity) -> bool:
    if not same_unit(given.unit, wanted.unit):
        return False
    if ("%" in given.unit) != ("%" in wanted.unit):  # 35% is 35, and also 0.35
        percentage, other = (given, wanted) if "%" in given.unit else (wanted, given)
        if percentage.value == 100 * other.value:
            return True
    if (given.places is None) != (wanted.places is None) and (given.places or wanted.places or 0) >= PLACES:
        return abs(given.value - wanted.value) <= min(Fraction(1, 2 * 10**PLACES), abs(wanted.value) / 10**4)
    return given.value == wanted.value


def _unit_name(word: str) -> str:
    word = word.lower()
    singular = word.removesuffix("s") if len(word) > 2 else word
    return UNITS.get(singular, singular)


def _is_unit(unit: str, name: str) -> bool:
    """Letters that touch a number, or stand alone, are a variable unless they are a known unit."""
    letters = re.match(r" ?([A-Za-z]*)", unit)[1]  # type: ignore[index]
    if not unit.startswith(" "):
        return len(letters) > 1 and name in UNITS
    return name in UNITS or letters.isupper() or unit.startswith(" a ")
