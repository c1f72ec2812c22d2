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


def shuffled_p_values(statistics: Mapping[str, np.ndarray]) -> tuple[float, dict[str, float]]:
    """Each is the true value and then those of the same shuffles. Gives the p-value of all together, and of each."""
    p_values = {name: rankdata(-np.round(values, 5), "max") / len(values) for name, values in statistics.items()}
    combined = np.log(list(p_values.values()))
    strength = combined.min(0) + 0.25 * combined.sum(0)
    return float((strength <= strength[0]).mean()), {name: float(p[0]) for name, p in p_values.items()}


def _share_below(is_below: np.ndarray, clusters: Clusters, weights: np.ndarray) -> Count:
    """Uneven weights tell as much as fewer rows do (Kish)."""
    size = Count.of(is_below, clusters).size * weights.mean() ** 2 / np.square(weights).mean()
    return Count(size * min(1.0, float(np.average(is_below, weights=weights))), size)


def _missing(here: Count, there: Count, chance: float) -> Rate:
    """One minus the ratio of the two rates. Each end of its interval misses with about that chance."""
    rates = np.array([count.hits / count.size for count in (here, there)]).clip(1e-9)
    ends = [
        [count.lower_limit(chance), 1 - Count(count.size - count.hits, count.size).lower_limit(chance)]
        for count in (here, there)
    ]
    away = np.abs(np.log(np.clip(ends, 1e-9, 1) / rates[:, None]))
    ratio = rates[0] / rates[1]
    return Rate(
        1 - ratio,
        1 - ratio * np.exp(np.hypot(away[0, 1], away[1, 0])),
        1 - ratio * np.exp(-np.hypot(away[0, 0], away[1, 1])),
    )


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
    surest = max((_missing(*pair, chance / 2 / len(cuts) ** 0.5) for pair in counts), key=lambda rate: rate.low)
    high = max(_missing(*counts[0], chance / 2).high / (1 - _MOST_HIDDEN), surest.high)
    return Rate(*np.clip([surest.value, surest.low, high], 0, 1).tolist())
