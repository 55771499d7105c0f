"""The process in which math-verify reads models' answers. It is run as a script."""

import itertools
import json
import logging
import signal
import sys
from typing import Any

MEMORY = 2**31
TOLERANCE = 1e-4  # relative; it allows for a decimal that is rounded to six places


def same(gold: str, answer: str) -> bool:
    from math_verify import verify

    return any(
        verify(wanted, given, timeout_seconds=None, allow_set_relation_comp=True)
        and not _apart(wanted, given)
        for wanted, given in itertools.product(_read(gold), _read(answer))
    )


def _read(text: str) -> list[Any]:
    """All of the text or nothing: by default math-verify falls back on any number that it finds."""
    from math_verify import LatexExtractionConfig, parse

    whole = [LatexExtractionConfig(boxed_match_priority=0)]
    readings = parse(f"\\boxed{{{text}}}", whole, extraction_mode="first_match", parsing_timeout=None)
    return [_as_intervals(reading) for reading in readings]


def _as_intervals(reading: Any) -> Any:
    """Listed bounds on one variable, as in "x < 1, x > 2", hold together if they can and otherwise apart."""
    from sympy import FiniteSet, Intersection, Union
    from sympy.core.relational import Ge, Gt, Le, Lt

    bounds = reading.args if isinstance(reading, FiniteSet) else ()
    if not bounds or not all(isinstance(bound, Ge | Gt | Le | Lt) for bound in bounds):
        return reading
    if len(reading.free_symbols) != 1:
        return reading
    intervals = [bound.as_set() for bound in bounds]
    return Union(*intervals) if (common := Intersection(*intervals)).is_empty else common


def _apart(wanted: Any, given: Any) -> bool:
    """math-verify rounds, and so takes any two very small numbers for equal."""
    if not (getattr(wanted, "is_number", False) and getattr(given, "is_number", False)):
        return False
    one, other = wanted.evalf(30), given.evalf(30)
    if "1/100" in f"{wanted} {given}" or not (one.is_finite and other.is_finite):  # 50% may stand for 50
        return False
    return bool(abs(one - other) > TOLERANCE * max(abs(one), abs(other)))


def main() -> None:
    logging.disable()
    same("1", "x")  # loads the parser
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    print(flush=True)
    for line in sys.stdin:
        gold, answer, seconds = json.loads(line)
        if sys.platform != "win32":
            # Processor time, so that a busy machine changes no verdict. The signal is fatal.
            signal.setitimer(signal.ITIMER_PROF, seconds)
        print(json.dumps(same(gold, answer)), flush=True)


if __name__ == "__main__":
    main()
