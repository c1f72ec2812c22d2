import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.equal_errors import ScoredTrials
from sorespot.core.stats.rates import Count, below, holm, rate_of
from sorespot.core.stats.strata import Errors
from sorespot.tasks.verification.gate import SpeakerClusters


@given(st.integers(0, 1000), st.sampled_from([(40,), (40, 2)]))
def test_products_are_summed_over_all_pairs_with_a_cluster_in_common(seed, shape):
    generator = np.random.default_rng(seed)
    numbers, values = 3 * generator.integers(7, size=shape), generator.normal(size=40)
    sets = [set(np.ravel(one)) for one in numbers]
    share = np.array([[bool(one & other) for other in sets] for one in sets])
    assert (Clusters if numbers.ndim == 1 else SpeakerClusters)(numbers).products(values) == pytest.approx(
        values @ share @ values
    )


@given(st.integers(0, 60), st.integers(1, 60))
def test_independent_rows_get_scipys_intervals_and_test(hits, misses):
    marks, size = np.arange(hits + misses) < hits, hits + misses
    count, test = Count.of(marks, Clusters.independent(size)), stats.binomtest(hits, size, 0.7, alternative="less")
    wilson, exact = (stats.binomtest(hits, size).proportion_ci(method=name) for name in ("wilson", "exact"))
    assert rate_of(marks, Clusters.independent(size))[1:] == pytest.approx(tuple(wilson))
    assert (count.lower_limit(0.025), count.chance_of_so_few(0.7)) == pytest.approx((exact.low, test.pvalue))


def test_five_scenes_without_an_error_are_five_draws():
    clusters = Clusters(np.arange(500) // 100)
    assert rate_of(np.ones(500, bool), clusters).low == pytest.approx(
        stats.binomtest(5, 5).proportion_ci(method="wilson").low
    )
    assert clusters.are_too_few and not Clusters.independent(5).are_too_few


@pytest.mark.parametrize("evenness", [0.1, 2, 1000])
def test_intervals_cover_whatever_a_cluster_shares(evenness):
    generator, covered = np.random.default_rng(0), []
    for _ in range(300):
        numbers = np.repeat(np.arange(40), generator.integers(1, 30, 40))
        hits = generator.random(len(numbers)) < generator.beta(0.1 * evenness, 0.9 * evenness, 40)[numbers]
        _, low, high = rate_of(hits, Clusters(numbers))
        covered.append(low <= 0.1 <= high)
    assert np.mean(covered) >= 0.93


def test_holm_on_paper():
    assert holm([0.04, 0.012, 0.016, 0.03]).tolist() == [False, True, True, False]


def test_equal_classes_are_seldom_called_weak_and_a_weak_one_is():
    generator = np.random.default_rng(0)
    runs = [[Count(hits, 30) for hits in generator.binomial(30, 0.8, 81)] for _ in range(100)]
    assert sum(below(counts, 0.8).any() for counts in runs) <= 5
    assert np.flatnonzero(below([Count(12, 30), *runs[0]], 0.8)).tolist() == [0]


def test_a_group_of_bursts_is_tested_as_its_scenes():
    generator, strata = np.random.default_rng(0), np.zeros(400, int)
    group = np.arange(400) < 80
    wrong = generator.random(400) < np.where(group, 0.3, 0.15)
    once = Errors(wrong, strata, Clusters.independent(400)).p_value(group)
    copied = Errors(wrong.repeat(10), strata.repeat(10), Clusters(np.arange(400).repeat(10))).p_value(group.repeat(10))
    assert once < 0.01 and 0.5 < copied / once < 2


def test_the_equal_error_rate_of_six_speakers_has_a_width_without_an_error():
    speakers = np.stack(np.triu_indices(30, 1), 1) // 5
    same = speakers[:, 0] == speakers[:, 1]
    assert ScoredTrials(1.0 * same, same, SpeakerClusters(speakers)).eer == (0, 0, pytest.approx(0.07, abs=0.04))
