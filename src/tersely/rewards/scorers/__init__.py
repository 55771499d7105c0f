"""Ways to score reasoning, named by a spec such as `rules`, `runs/scorer` or `rules+judge`."""

import re
from pathlib import Path

from tersely.core.config import unknown
from tersely.core.errors import InputError
from tersely.rewards.scorers.base import Assessment, Feedback
from tersely.rewards.scorers.hybrid import Hybrid
from tersely.rewards.scorers.learned import Learned
from tersely.rewards.scorers.rollouts import MonteCarlo
from tersely.rewards.scorers.rules import Rules
from tersely.rewards.scorers.self_judged import Confidence, Judge

__all__ = ["Assessment", "Feedback", "MonteCarlo", "load_feedback"]

NAMED: dict[str, type[Feedback]] = {"rules": Rules, "judge": Judge, "confidence": Confidence}


def load_feedback(spec: str, trust_remote_code: bool = False) -> Feedback:
    spec = spec.strip()
    if spec in NAMED:
        return NAMED[spec]()
    if match := re.fullmatch(r"monte-carlo(?:-([1-9]\d{0,2}))?", spec):
        return MonteCarlo(int(match[1] or 4))
    if not (spec and Path(spec).expanduser().exists()):
        if "+" in spec:
            return Hybrid([load_feedback(part, trust_remote_code) for part in spec.split("+")])
        if "/" not in spec:
            raise InputError(unknown("scorer", spec, [*NAMED, "monte-carlo", "a folder or a Hub name"]))
    return Learned(spec, trust_remote_code)
