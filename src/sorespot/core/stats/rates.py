"""Intervals and tests for rates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincinv

from sorespot.core.stats.clusters import CHANCE, Clusters, Z


def wilson(hits: ArrayLike, size: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's interval for `hits` of `size`, for many rates at once. Of nothing, it is 0 to 1."""
    hits = np.asarray(hits, float)
    size = np.asarray(size, float)
    centre = hits + Z**2 / 2
    half = Z * np.sqrt(hits * (size - hits) / np.maximum(size, 1e-12) + Z**2 / 4)
    low = (centre - half) / (size + Z**2)
    high = (centre + half) / (size + Z**2)
    return np.where(hits == 0, 0, low), np.where(hits == size, 1, high)


class Rate(NamedTuple):
    value: float
    """NaN where there are no rows."""
    low: float
    high: float


class Count(NamedTuple):
    """Hits among rows, both divided by the design effect: what independent rows would have to show to tell as much."""

    hits: float
    size: float

    @classmethod
    def of(cls, hits: np.ndarray, clusters: Clusters) -> "Count":
        effect = clusters.design_effect(hits)
        return cls(int(hits.sum()) / effect, len(hits) / effect)

    def lower_limit(self, chance: float) -> float:
        """Clopper and Pearson's: the rate is below it with at most that chance."""
        return float(betaincinv(self.hits, self.size - self.hits + 1, chance)) if self.hits else 0.0

    def chance_of_so_few(self, rate: float) -> float:
        """The binomial test, one-sided."""
        return float(betainc(self.size - self.hits, self.hits + 1, 1 - rate)) if self.hits < self.size else 1.0


def rate_of(hits: np.ndarray, clusters: Clusters) -> Rate:
    """Wilson's interval at the effective number of rows, so it has a width even where all rows are alike."""
    low, high = wilson(*Count.of(hits, clusters))
    return Rate(float(hits.mean()) if len(hits) else np.nan, float(low), float(high))


def holm(p_values: ArrayLike) -> np.ndarray:
    """Which of them stand, with the number of tests allowed for."""
    p_values = np.asarray(p_values, float)
    order = np.argsort(p_values)
    stands = np.zeros(len(p_values), bool)
    stands[order] = np.logical_and.accumulate(p_values[order] * np.arange(len(order), 0, -1) <= CHANCE)
    return stands


def below(counts: Sequence[Count], overall: float) -> np.ndarray:
    """Which of these groups are shown to be below the overall rate. Of equal groups, seldom is any."""
    tested = [at for at, count in enumerate(counts) if count.size]
    found = np.zeros(len(counts), bool)
    found[tested] = holm([2 * counts[at].chance_of_so_few(overall) for at in tested])
    return found


def mean_over_classes(values: np.ndarray) -> np.ndarray:
    """The mean along the last axis, over the classes that have a value."""
    known = np.isfinite(values).sum(-1)
    return np.asarray(np.where(known > 0, np.nansum(values, -1) / np.maximum(known, 1), np.nan))
