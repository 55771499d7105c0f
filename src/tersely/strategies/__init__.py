"""Ways to spend a model's tokens on a problem, named by a spec such as `retry:attempts=4`."""

from tersely.config import read_spec, unknown
from tersely.errors import InputError
from tersely.strategies.base import Strategy
from tersely.strategies.cap import Cap
from tersely.strategies.concise import Concise
from tersely.strategies.retry import Retry, Single

__all__ = ["Cap", "Concise", "Single", "Strategy", "load_strategy"]

STRATEGIES: dict[str, type[Strategy]] = {"single": Single, "retry": Retry, "concise": Concise, "cap": Cap}


def load_strategy(spec: str) -> Strategy:
    settings = read_spec(spec)
    name = settings.pop("name")
    if name not in STRATEGIES:
        raise InputError(unknown("strategy", name, STRATEGIES))
    return STRATEGIES[name].read(settings, f"strategy {name}")
