"""Whether one sample differs from another, and what share of it must come from elsewhere."""

from collections.abc import Mapping

import numpy as np
from scipy.stats import rankdata

from sorespot.core.stats.clusters import CHANCE, Clusters
from sorespot.core.stats.rates import Count, Rate

_CUTS = (0.5, 0.65, 0.8, 0.9, 0.95, 0.99)
"""Quantiles of the usual scores."""
_MOST_HIDDEN = 0.15
"""The share of strange rows that is assumed to score below the usual median, at most. No data could bound it."""
_AGREEMENT_WEIGHT = 0.25  # of all the log p-values beside the smallest, so that several weak signs add up
_TIE_DECIMALS = 5  # statistics that differ only by rounding are tied
_TINY_RATE = 1e-9  # keeps logarithms finite


def shuffled_p_values(statistics: Mapping[str, np.ndarray]) -> tuple[float, dict[str, float]]:
    """The p-value of all the statistics together, and of each, by a permutation test.

    Each array holds the true value, and then the values under the same shuffles.
    """
    p_values = {
        name: rankdata(-np.round(values, _TIE_DECIMALS), "max") / len(values) for name, values in statistics.items()
    }
    logs = np.log(list(p_values.values()))
    combined = logs.min(0) + _AGREEMENT_WEIGHT * logs.sum(0)
    joint_p_value = float((combined <= combined[0]).mean())
    return joint_p_value, {name: float(p[0]) for name, p in p_values.items()}


def _share_below(is_below: np.ndarray, clusters: Clusters, weights: np.ndarray) -> Count:
    """The weighted share of rows below a cut. Uneven weights tell as much as fewer rows do (Kish)."""
    size = Count.of(is_below, clusters).size * weights.mean() ** 2 / np.square(weights).mean()
    return Count(size * min(1.0, float(np.average(is_below, weights=weights))), size)


def _limits(count: Count, chance: float) -> list[float]:
    """The lower and the upper limit of a rate."""
    misses = Count(count.size - count.hits, count.size)
    return [count.lower_limit(chance), 1 - misses.lower_limit(chance)]


def _missing(here: Count, there: Count, chance: float) -> Rate:
    """One minus the ratio of the two rates. Each end of its interval misses with about that chance."""
    rates = np.array([count.hits / count.size for count in (here, there)]).clip(_TINY_RATE)
    limits = np.clip([_limits(here, chance), _limits(there, chance)], _TINY_RATE, 1)
    (here_down, here_up), (there_down, there_up) = np.abs(np.log(limits / rates[:, None]))
    ratio = rates[0] / rates[1]
    highest_ratio = ratio * np.exp(np.hypot(here_up, there_down))
    lowest_ratio = ratio * np.exp(-np.hypot(here_down, there_up))
    return Rate(1 - ratio, 1 - highest_ratio, 1 - lowest_ratio)


def strange_share(
    scores: np.ndarray,
    clusters: Clusters,
    usual: np.ndarray,
    usual_clusters: Clusters,
    weights: np.ndarray | None = None,
    chance: float = CHANCE,
) -> Rate:
    """The share of rows that are not like the `usual` ones, of which each counts by its weight.

    Usual rows fall below any cut at their usual rate. What is missing there is the least that can be strange. The
    estimate is at the cut with the surest lower limit (Garg and colleagues, 2021).
    """
    weights = np.ones(len(usual)) if weights is None else weights
    order = np.argsort(usual)
    cuts = usual[order][np.searchsorted(weights[order].cumsum() / weights.sum(), _CUTS)]
    counts = [(Count.of(scores <= cut, clusters), _share_below(usual <= cut, usual_clusters, weights)) for cut in cuts]
    chance_per_cut = chance / 2 / len(cuts) ** 0.5  # the cuts overlap, so Bonferroni's full division is not needed
    surest = max((_missing(*pair, chance_per_cut) for pair in counts), key=lambda rate: rate.low)
    at_median = _missing(*counts[0], chance / 2)
    high = max(at_median.high / (1 - _MOST_HIDDEN), surest.high)
    return Rate(*np.clip([surest.value, surest.low, high], 0, 1).tolist())
