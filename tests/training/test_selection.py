"""Which of a stage's states is kept, and what the run then says."""

import runpy
from pathlib import Path

import pytest

from tersely.core.results import Comparison, Result, Summary
from tersely.evaluation.outcomes import judge_training


def test_the_rule_seldom_discards_a_harmless_stage_or_keeps_a_harmful_one():
    error_rates = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/methods/selection.py"))[
        "error_rates"
    ]
    discarded, kept, _ = error_rates(problems=300, drift=0.5, trials=200)
    assert discarded < 0.07 and kept < 0.07


def paired(baseline, gain, cut, inconclusive=None):
    return Comparison(
        name="new",
        baseline=baseline,
        problems=500,
        accuracy_gain=gain,
        accuracy_gain_ci=(gain - 0.02, gain + 0.02),
        step_cut=None,
        step_cut_ci=None,
        token_cut=cut,
        token_cut_ci=(cut - 0.05, cut + 0.05),
        inconclusive=inconclusive,
    )


@pytest.mark.parametrize(
    ("base", "concise", "changed", "verdict"),
    [
        ((0.01, 0.5), (0.01, 0.2), True, "Use new: against base it takes 50% fewer tokens"),
        ((0.01, 0.5), (0.01, 0.0), True, "The prompt 'Be concise' does as well; use that."),
        ((-0.1, 0.5), (0.01, 0.2), True, "new is less accurate than base"),
        ((-0.01, 0.5), (0.1, 0.2), True, "test on more problems to rule out a loss"),
        ((0.0, 0.0), (0.1, -0.2), True, "new is not clearly better than base"),
        ((0.1, 0.5, "9 responses were cut off"), (0.1, 0.2), True, "No verdict: 9 responses were cut off"),
        ((0.0, 0.0), (0.1, -0.2), False, "No stage was kept"),
    ],
)
def test_the_verdict_says_no_more_than_the_intervals(base, concise, changed, verdict):
    comparisons = [paired("base", *base), paired("concise", *concise)]
    summary = Summary(task="math", unit="tokens", results=[], comparisons=comparisons)
    summary.results.append(Result.model_construct(name="new"))
    assert verdict in judge_training(summary, None, changed)
