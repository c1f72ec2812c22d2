"""Intervals for the equal error rate and minDCF. They resample speakers, since trials share those."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorespot.core.stats.clusters import CHANCE, Clusters
from sorespot.core.stats.rates import Count, Rate, rate_of, wilson
from sorespot.core.stats.thresholds import TARGET_PRIOR, Sweep

DRAWS = 200


def _trial_weights(speakers: Clusters, order: np.ndarray) -> Iterator[np.ndarray]:
    """How often each trial, in that order, occurs in each draw. The draws are the same for any order."""
    first, second = np.ascontiguousarray(speakers.dense[order].T)
    size = speakers.count
    generator = np.random.default_rng(0)
    second[first == second] = size  # one speaker counts once, though on both sides
    for _ in range(DRAWS):
        drawn = np.append(np.bincount(generator.integers(size, size=size), minlength=size), 1).astype(np.float32)
        yield drawn[first] * drawn[second]


def _spanning(value: float, draws: np.ndarray, low: float, high: float) -> Rate:
    """The middle of the draws, widened to `low` and `high`: resampling sees no doubt where few speakers err."""
    kept = draws[~np.isnan(draws)]
    least, most = np.quantile(kept, [CHANCE / 2, 1 - CHANCE / 2]) if len(kept) else (low, high)
    return Rate(value, float(min(least, low)), float(max(most, high)))


@dataclass(frozen=True)
class ScoredTrials:
    scores: np.ndarray
    same: np.ndarray
    speakers: Clusters
    prior: float = TARGET_PRIOR

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep.of(self.scores, self.same, self.prior)

    @cached_property
    def _draws(self) -> np.ndarray:
        """The equal error rate and minDCF in each draw."""
        order = np.argsort(-self.scores, kind="stable")
        hits = self.sweep.hits
        same = self.same[order]
        # Only the thresholds just before and just after a hit are corners of the curve.
        is_before_hit = np.append(np.diff(hits) > 0, True)
        is_after_hit = np.diff(hits, prepend=0) > 0
        ends = (self.sweep.accepted - 1)[is_before_hit | is_after_hit]
        found = []
        for weights in _trial_weights(self.speakers, order):
            hits = (weights * same).cumsum(dtype=float)[ends]
            accepted = weights.cumsum(dtype=float)[ends]
            drawn = Sweep(ends, hits, accepted - hits, self.prior)
            found.append((drawn.eer, drawn.min_dcf))
        return np.transpose(found)

    def _errors(self, threshold: float) -> list[tuple[np.ndarray, Clusters]]:
        """False rejects, and false accepts."""
        wrong = (self.scores >= threshold) != self.same
        return [(wrong[kind], self.speakers[kind]) for kind in (self.same, ~self.same)]

    @cached_property
    def eer(self) -> Rate:
        if not self.sweep.has_both_kinds:
            return Rate(np.nan, np.nan, np.nan)
        # It moves as the mean of the two rates at its threshold does.
        kinds = self._errors(self.sweep.thresholds[self.sweep.equal_error_at])
        size = 4 / sum(1 / Count.of(*kind).size for kind in kinds)
        return _spanning(self.sweep.eer, self._draws[0], *map(float, wilson(self.sweep.eer * size, size)))

    @cached_property
    def min_dcf(self) -> Rate:
        if not self.sweep.has_both_kinds:
            return Rate(np.nan, np.nan, np.nan)
        cheapest_threshold = self.sweep.thresholds[self.sweep.costs.argmin()]
        misses, alarms = (rate_of(*kind) for kind in self._errors(cheapest_threshold))
        cost = self.sweep.min_dcf
        alarm_weight = 1 / self.prior - 1
        parts = np.array([misses, alarms]) * [[1], [alarm_weight]]  # each a value, and its low and high end
        down, up = np.hypot(*(parts[:, 1:] - parts[:, :1]))
        return _spanning(cost, self._draws[1], max(0, cost - down), min(1, cost + up))

    def rise_to(self, other: "ScoredTrials") -> Rate:
        """How far the equal error rate rises under another model, on the same trials."""
        rise = other.sweep.eer - self.sweep.eer
        return _spanning(rise, other._draws[0] - self._draws[0], rise, rise)
