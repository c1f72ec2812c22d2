import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from sorespot.core.stats import paired
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.paired import Tally, mcnemar, whole_tally


def tally_of(inputs, fixed, regressed, labelled):
    """From a mark for each disagreement."""
    gains, known = (np.pad(v, (0, inputs - len(v))) for v in (1 * fixed - regressed, labelled))
    gaps = ~known & (np.arange(inputs) < len(fixed))
    return paired.tally_of(gains - gaps, gains + gaps, np.arange(len(fixed)), known, Clusters.independent(inputs))


def whole(inputs, fixed, regressed, neither=0):
    return Tally(inputs, fixed + regressed + neither, fixed + regressed + neither, fixed, regressed)


@given(st.integers(0, 300), st.integers(1, 300))
def test_mcnemar_is_scipys_binomial_test(fixed, regressed):
    assert mcnemar(fixed, regressed) == pytest.approx(stats.binomtest(fixed, fixed + regressed).pvalue)


@pytest.mark.parametrize("counts", [(21, 8, 1), (44, 0, 1), (5000, 112, 330), (30, 0, 0), (10, 4, 6), (12, 11, 0)])
def test_the_limits_are_where_tangos_score_is_significant(counts):
    """The restricted estimate comes from an optimiser here, and not from the closed form."""
    size, fixed, regressed = counts

    def score(change):
        def surprise(lost):
            shares = np.maximum([lost + change, lost, 1 - 2 * lost - change], 1e-300)
            return -np.log(shares) @ [fixed, regressed, size - fixed - regressed]

        bounds = max(0, -change), (1 - change) / 2
        lost = optimize.minimize_scalar(surprise, bounds=bounds, options={"xatol": 1e-12}).x
        return (fixed - regressed - size * change) / np.sqrt(size * (2 * lost + change * (1 - change)))

    assert [score(limit) for limit in whole(*counts).interval] == pytest.approx([1.95996, -1.95996], abs=1e-3)


def test_coverage_by_enumeration():
    size = 25
    tables = [(a, b, size - a - b) for a in range(size + 1) for b in range(size + 1 - a)]
    low, high = np.array([whole(size, a, b).interval for a, b, _ in tables]).T
    for won, lost in [(0.02, 0.02), (0.1, 0.3), (0.2, 0.05), (0.4, 0.4)]:
        chances = stats.multinomial(size, [won, lost, 1 - won - lost]).pmf(tables)
        assert 0.935 < chances[(low <= won - lost) & (won - lost <= high)].sum() < (1 if won == 0.02 else 0.9999)


def test_a_sample_is_wider_and_nearly_all_of_them_is_nearly_tangos():
    exact = whole(5000, 300, 200, 100).interval
    assert Tally(5000, 600, 599, 300, 200).interval == pytest.approx(exact, abs=1e-4)
    low, high = Tally(5000, 600, 60, 30, 20).interval
    assert (high - low) / (exact[1] - exact[0]) == pytest.approx(10**0.5, rel=0.1)


@given(st.lists(st.sampled_from("frn?"), max_size=30), st.sampled_from([0, 1, 10**4]))
def test_any_answers_give_an_interval_around_the_change(marks, agreements):
    marks = np.array(marks, str)
    tally = tally_of(max(1, len(marks) + agreements), marks == "f", marks == "r", marks != "?")
    low, high = tally.interval
    assert -1 <= low <= (tally.change or 0) <= high <= 1 and low < high and 0 <= tally.p_value <= 1


@pytest.mark.parametrize("picked", ["from the top", "for being fixed"])
def test_partial_answers_cover_the_truth(picked):
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        kinds = random.choice(4, 2000, p=[0.04, 0.08, 0.03, 0.85])
        kinds = kinds[kinds < 3]
        answered = np.arange(len(kinds)) < 40 if picked == "from the top" else kinds == 0
        low, high = tally_of(2000, (kinds == 0) & answered, (kinds == 1) & answered, answered).interval
        covered.append(low <= -0.04 <= high)
    assert np.mean(covered) >= 0.9


def test_the_verdicts():
    cases = [(5, 30), (50, 300), (300, 50), (1550, 1500), (1500, 1500)]
    verdicts = [whole(10_000, *counts).verdict(0.01) for counts in cases]
    assert verdicts == ["equivalent", "worse", "better", "no_worse", "undecided"]


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 500))
def test_the_interval_leaves_out_zero_just_where_the_p_value_does(fixed, regressed, agreements):
    tally = whole(fixed + regressed + agreements, fixed, regressed)
    assert (tally.direction != 0) == (tally.p_value <= 0.05)


def test_copies_of_each_row_tell_no_more_than_the_rows():
    gains = np.random.default_rng(0).choice([-1, 0, 1], 300, p=[0.05, 0.85, 0.1])
    once, copied = (whole_tally(gains.repeat(n), Clusters(np.arange(300).repeat(n))) for n in (1, 20))
    assert copied.interval == pytest.approx(once.interval, abs=2e-4)
    assert copied.p_value == pytest.approx(once.p_value, rel=0.05)


def test_the_data_that_is_said_to_decide_does():
    (share, factor), tolerance = whole(1000, 20, 20).to_decide(0.01), 0.01
    assert share == 1 and whole(1000 * factor, 20 * factor, 20 * factor).verdict(tolerance) == "equivalent"
    assert whole(800 * factor, 16 * factor, 16 * factor).verdict(tolerance) == "undecided"


def test_a_forecast_survives_the_rounding_of_its_imagined_counts():
    share, factor = Tally(300, 53, 53, 4, 3, 46, 46, 46, 1.2817866409090617).to_decide(0.02)
    assert 7 / 53 < share <= 1 <= factor
