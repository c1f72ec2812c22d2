"""The change in any measure between two models, by resampling whole clusters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from sorespot.core.stats.clusters import CHANCE, Clusters
from sorespot.core.stats.paired import Change, growth_factors
from sorespot.core.stats.rates import Rate, wilson

DRAWS = 200
BIAS_FACTOR = 3.0
"""A measure such as AP is flattered on little data. Resampling shows a third to a half of that."""


def draws_of(clusters: Clusters, seed: int) -> Iterator[np.ndarray]:
    """How often each row counts: first the data as it is, and then each draw of whole clusters."""
    yield np.ones(len(clusters), int)
    generator = np.random.default_rng(seed)
    for _ in range(DRAWS):
        picks = generator.integers(clusters.count, size=clusters.count)
        counts = np.bincount(picks, minlength=clusters.count)[clusters.dense]
        if clusters.are_disjoint:
            yield counts
        else:  # a row of two clusters is there once for each pair of their copies
            is_of_one = clusters.dense[:, 0] == clusters.dense[:, 1]
            yield np.where(is_of_one, counts[:, 0], counts.prod(1))


def bias_and_reach(values: np.ndarray, clusters: int) -> tuple[float, float]:
    """From a value and its resamplings: how far they lie above it, and half the width of its interval."""
    drawn = values[1:][np.isfinite(values[1:])]
    if clusters < 2 or len(drawn) < 2:
        return 0, np.inf
    spread = drawn.std(ddof=1) * (clusters / (clusters - 1)) ** 0.5
    return float(drawn.mean() - values[0]), float(stdtrit(clusters - 1, 1 - CHANCE / 2) * spread)


def resampled_rate(values: np.ndarray, clusters: int) -> Rate:
    """A share with its interval, from the value and its resamplings of that many clusters.

    Even where all clusters agree, a few more might not. So each end reaches at least as far as those could move it.
    """
    value = float(values[0])
    if np.isnan(value):
        return Rate(value, 0.0, 1.0)
    bias, reach = bias_and_reach(values, clusters)
    unseen = float(wilson(0, max(1, clusters))[1]) / 2
    low = value - max(reach + BIAS_FACTOR * max(bias, 0), unseen * value)
    high = value + max(reach - BIAS_FACTOR * min(bias, 0), unseen * (1 - value))
    return Rate(value, max(0.0, low), min(1.0, high))


@dataclass(frozen=True)
class Estimated(Change):
    """A change whose interval is worked out already."""

    gain: float | None
    low: float
    high: float
    title: str
    """Of the measure, for a sentence."""
    is_fall: bool = False
    """Whether lower is better, so that the gain is how far the measure fell."""
    unseen: tuple[float, float] = (0, 0)
    """What inputs without an answer may add to the low end, and to the high one."""
    words: str = ""
    """Where the usual sentence would not do."""
    scale: float = 1

    @classmethod
    def of(cls, gains: np.ndarray, clusters: int, observations: float, title: str) -> "Estimated":
        """From a paired gain and its resamplings. Even where all is alike, a few more observations might not be."""
        gain = float(gains[0])
        if np.isnan(gain):
            return cls(None, -1, 1, title, words=f"no input here shows {title}", scale=0)
        bias, reach = bias_and_reach(gains, clusters)
        reach = max(reach, float(wilson(0, observations)[1]))
        bias *= BIAS_FACTOR
        return cls(gain, gain - reach - max(bias, 0), gain + reach - min(bias, 0), title)

    @property
    def change(self) -> float | None:
        return self.gain

    @property
    def interval(self) -> tuple[float, float]:
        bound = 1 if abs(self.gain or 0) <= 1 else np.inf  # a loss is no rate
        return max(-bound, self.low + self.unseen[0]), min(bound, self.high + self.unseen[1])

    def in_own_units(self) -> tuple[float | None, float, float]:
        low, high = self.interval
        if not self.is_fall:
            return self.gain, low, high
        return None if self.gain is None else 0 - self.gain, -high, -low

    def grown(self) -> Iterator[tuple[tuple[float, float], Change]]:
        if self.gain is None:
            return
        for factor in growth_factors():
            # Resampling narrows with the root of the data, and Wilson's floor with the data itself.
            shrinking = factor if self.gain == 0 else factor**0.5
            low, high = (self.gain + (end - self.gain) / shrinking for end in (self.low, self.high))
            yield (1, factor), replace(self, low=low, high=high)
