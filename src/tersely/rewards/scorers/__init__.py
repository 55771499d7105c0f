"""Ways to score reasoning, named by a spec such as `rules`, `runs/scorer` or `rules+judge`."""

import re
from pathlib import Path

from tersely.core.config import unknown
from tersely.core.errors import InputError
from tersely.rewards.scorers.base import Score, Scorer
from tersely.rewards.scorers.hybrid import Hybrid
from tersely.rewards.scorers.judge import Confidence, Judge
from tersely.rewards.scorers.monte_carlo import MonteCarlo
from tersely.rewards.scorers.reward_model import Learned
from tersely.rewards.scorers.verifier import Rules

__all__ = ["MonteCarlo", "Score", "Scorer", "load_scorer"]

NAMED: dict[str, type[Scorer]] = {"rules": Rules, "judge": Judge, "confidence": Confidence}


def load_scorer(spec: str, trust_remote_code: bool = False) -> Scorer:
    spec = spec.strip()
    if spec in NAMED:
        return NAMED[spec]()
    if match := re.fullmatch(r"monte-carlo(?:-([1-9]\d{0,2}))?", spec):
        return MonteCarlo(int(match[1] or 4))
    if not (spec and Path(spec).expanduser().exists()):
        if "+" in spec:
            return Hybrid([load_scorer(part, trust_remote_code) for part in spec.split("+")])
        if "/" not in spec:
            raise InputError(unknown("scorer", spec, [*NAMED, "monte-carlo", "a folder or a Hub name"]))
    return Learned(spec, trust_remote_code)
