"""Rates in which some errors count for more than others.

A normal interval fails here, as the costly errors are few. So each weight has its own score interval, and their
distances from the estimate are added in squares (MOVER: Zou and Donner, 2008).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.paired import Change, Tally
from sorespot.core.stats.rates import Rate, rate_of


def _sum_between(weights: np.ndarray, least: np.ndarray, most: np.ndarray, ends: np.ndarray) -> tuple[float, float]:
    """The interval of a weighted sum. Each part's estimate lies from `least` to `most`, and `ends` has its interval."""
    below, above = (np.linalg.norm(weights * distance) for distance in (least - ends[:, 0], ends[:, 1] - most))
    return float(weights @ least - below), float(weights @ most + above)


def mean_cost(costs: np.ndarray, wrong: np.ndarray, clusters: Clusters) -> Rate:
    """The mean cost of a row, where `costs` is what each costs if it is `wrong`."""
    if not len(costs):
        return Rate(np.nan, 0, np.inf)
    weights = np.unique(costs)
    rates = np.array([rate_of(wrong & (costs == weight), clusters) for weight in weights])
    return Rate(float(costs[wrong].sum() / len(costs)), *_sum_between(weights, rates[:, 0], rates[:, 0], rates[:, 1:]))


@dataclass(frozen=True)
class Saving(Change):
    """The old cost of an input minus the new, counted in `unit`s."""

    tallies: Sequence[Tally]
    """For each cost that a mistake can have, the change in the right answers of that cost."""
    costs: np.ndarray
    unit: float

    @property
    def change(self) -> float | None:
        changes = [tally.change for tally in self.tallies]
        return None if None in changes else float(self.costs @ np.array(changes)) / self.unit

    @cached_property
    def interval(self) -> tuple[float, float]:
        least, most = np.transpose([tally.extremes for tally in self.tallies])
        return _sum_between(self.costs / self.unit, least, most, np.array([tally.interval for tally in self.tallies]))

    def in_own_units(self) -> tuple[float | None, float, float]:
        low, high = self.interval
        return None if self.change is None else 0 - self.change * self.unit, -high * self.unit, -low * self.unit

    def grown(self) -> Iterator[tuple[tuple[float, float], Change]]:
        for steps in zip(*(tally.grown() for tally in self.tallies)):
            yield steps[0][0], replace(self, tallies=[tally for _, tally in steps])
