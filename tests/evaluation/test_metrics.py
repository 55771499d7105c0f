import numpy as np
import pytest

from tersely.core.results import Sample
from tersely.evaluation.metrics import compare, summarise


def sample(problem, status, steps=3, backtracks=0, tokens=10):
    status = {True: "correct", False: "wrong"}.get(status, status)
    return Sample.model_construct(
        task="t", problem=problem, status=status, steps=steps, tokens=tokens, backtracks=backtracks,
        invalid_steps=0, gap=None,
    )  # fmt: skip


def test_hand_computed_figures():
    result = summarise(
        "m",
        [
            sample(0, True),
            sample(1, True, 9, 2),
            sample(2, False),
            sample(3, "truncated", 25, 7),
            sample(4, "error"),
        ],
    )
    assert (result.problems, result.errors, result.accuracy, result.truncated) == (4, 1, 0.5, 0.25)
    assert (result.mean_steps, result.mean_steps_solved, result.first_try) == (10, 6, 0.25)
    assert result.recovery == pytest.approx(1 / 3)


def test_wilsons_interval_and_that_copies_do_not_narrow_it():
    once = [sample(index, index < 81) for index in range(263)]  # Newcombe's (1998) first example
    assert summarise("m", once).accuracy_ci == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert summarise("m", once * 8).accuracy_ci == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_pass_at_k():
    assert summarise("m", [sample(0, n == 0) for n in range(4)]).pass_at_k == {
        1: 0.25,
        2: 0.5,
        3: 0.75,
        4: 1.0,
    }
    assert list(summarise("m", [sample(0, True), sample(0, False)]).pass_at_k) == [1, 2]


def test_an_unknown_token_count_is_not_zero():
    assert summarise("m", [sample(0, True), sample(1, True, tokens=None)]).mean_tokens is None


def test_paired_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(200):
        ease = rng.random(100)
        new = [sample(i, bool(rng.random() < 0.2 + 0.8 * e), rng.poisson(10 * e)) for i, e in enumerate(ease)]
        old = [sample(i, bool(rng.random() < e), rng.poisson(25 * e)) for i, e in enumerate(ease)]
        paired = compare("new", new, "old", old)
        covered += [
            low < truth < high
            for truth, (low, high) in ((0.1, paired.accuracy_gain_ci), (0.6, paired.step_cut_ci))
        ]
    assert (covered > 180).all() and (covered < 200).all()


def test_only_shared_problems_are_paired():
    paired = compare(
        "a", [sample(i, True, 2) for i in range(5)], "b", [sample(i, False, 8) for i in range(3, 9)]
    )
    assert (paired.problems, paired.accuracy_gain, paired.step_cut) == (2, 1, 0.75)
    assert compare("a", [sample(0, True)], "b", [sample(1, True)]) is None
