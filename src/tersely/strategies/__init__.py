"""Ways to spend a model's tokens on a problem, named by a spec such as `retry:attempts=4`."""

from tersely.core.config import read_spec, unknown
from tersely.core.errors import InputError
from tersely.strategies.base import Strategy
from tersely.strategies.best_first import BestFirst
from tersely.strategies.breadth_first import Beam, BreadthFirst
from tersely.strategies.cap import Cap
from tersely.strategies.depth_first import DepthFirst
from tersely.strategies.early_exit import EarlyExit
from tersely.strategies.guided import Guided, RandomLegal
from tersely.strategies.loop_cut import LoopCut
from tersely.strategies.mcts import Mcts
from tersely.strategies.playing import Program, SelfCorrect
from tersely.strategies.prompting import Aot, Concise, Cot, Direct, Single
from tersely.strategies.race import FirstToFinish
from tersely.strategies.refinement import Reflexion, SelfRefine
from tersely.strategies.selecting import BestOfN, Retry
from tersely.strategies.voting import Adaptive, SelfConsistency, Weighted
from tersely.strategies.wait import Wait

__all__ = ["BestOfN", "Cap", "Concise", "SelfConsistency", "Single", "Strategy", "load_strategy"]

STRATEGIES: dict[str, type[Strategy]] = {
    kind.name: kind
    for kinds in (
        (Single, Concise, Direct, Cot, Aot),
        (Cap, Wait, EarlyExit, LoopCut),
        (SelfConsistency, Adaptive, Weighted, BestOfN, Retry, FirstToFinish),
        (BreadthFirst, DepthFirst, Beam, BestFirst, Mcts, Guided, RandomLegal),
        (SelfRefine, Reflexion, SelfCorrect, Program),
    )
    for kind in kinds
}


def load_strategy(spec: str, budget: int | None = None) -> Strategy:
    """A budget in the spec comes before the one given here."""
    settings = read_spec(spec)
    name = settings.pop("name")
    if name not in STRATEGIES:
        raise InputError(unknown("strategy", name, STRATEGIES))
    return STRATEGIES[name].read({"budget": budget} | settings, f"strategy {name}")
