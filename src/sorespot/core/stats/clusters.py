"""Rows that are not independent, and how much less they tell for that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

CHANCE = 0.05
"""That an interval misses, or that a test finds what is not there."""
Z = float(ndtri(1 - CHANCE / 2))
FEWEST_CLUSTERS = 10
"""With fewer, the spread between clusters is itself little more than a guess."""
_SAME_SPEAKERS, _ONE_SHARED_SPEAKER = 0.15, 0.02
"""How alike the outcomes of two trials are taken to be, until errors show it. Shots of one scene are taken as equal."""


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1].reshape(values.shape)


def _sum_of_squares(groups: np.ndarray, values: np.ndarray) -> float:
    return float(np.square(np.bincount(groups, values)).sum())


@dataclass(frozen=True, eq=False)
class Clusters:
    numbers: np.ndarray
    """Each row's cluster, such as its scene. A trial is in two, those of its speakers: (trials, 2)."""

    @classmethod
    def independent(cls, size: int) -> "Clusters":
        return cls(np.arange(size))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray | slice) -> "Clusters":
        return Clusters(self.numbers[rows])

    @cached_property
    def dense(self) -> np.ndarray:
        """The same, numbered from 0 without gaps."""
        return _numbered(self.numbers)

    @cached_property
    def count(self) -> int:
        return int(self.dense.max(initial=-1)) + 1

    @property
    def are_speakers(self) -> bool:
        return self.numbers.ndim == 2

    @property
    def are_too_few(self) -> bool:
        return self.count < FEWEST_CLUSTERS and self.largest_effect > 1

    @property
    def distinct_rows(self) -> int:
        """Each trial asks something new, while a further shot of a scene does not."""
        return len(self) if self.are_speakers else self.count

    @cached_property
    def _pairs(self) -> np.ndarray:
        return _numbered(self.dense.min(1) * self.count + self.dense.max(1))

    @cached_property
    def _of_two_speakers(self) -> np.ndarray:
        return self.dense[:, 0] != self.dense[:, 1]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Over each cluster's rows."""
        if not self.are_speakers:
            return np.bincount(self.dense, values, self.count)
        second = values * self._of_two_speakers
        return np.bincount(self.dense[:, 0], values, self.count) + np.bincount(self.dense[:, 1], second, self.count)

    def products(self, values: np.ndarray) -> float:
        """Summed over all pairs of rows with a cluster in common. Of residuals, it is the cluster-robust variance."""
        total = float(np.square(self.sums(values)).sum())
        return total - _sum_of_squares(self._pairs, values * self._of_two_speakers) if self.are_speakers else total

    @cached_property
    def largest_effect(self) -> float:
        """The design effect if the rows of a cluster all had one outcome."""
        return self.products(np.ones(len(self))) / len(self) if len(self) else 1.0

    @cached_property
    def _assumed_effect(self) -> float:
        if not self.are_speakers:
            return self.largest_effect
        alike = _sum_of_squares(self._pairs, np.ones(len(self))) / len(self)
        return 1 + _SAME_SPEAKERS * (alike - 1) + _ONE_SHARED_SPEAKER * (self.largest_effect - alike)

    def design_effect(self, values: np.ndarray) -> float:
        """How many times more rows it takes to tell the mean of `values` than independent rows would: at least 1.

        The cluster-robust estimate is too low where few clusters hold an event, and says nothing where none does. So
        one more cluster is imagined, with the assumed effect, and Student's t allows for their number.
        """
        largest, residuals = self.largest_effect, values - values.mean() if len(self) else values
        unshared, squares = 1 - largest / max(1, len(self)), np.square(residuals, dtype=float)
        if largest == 1 or unshared < 1e-9:
            return largest
        effect = self._assumed_effect
        if total := squares.sum():
            seen, carried = self.products(residuals) / total / unshared, self.sums(squares)
            witnesses = carried.sum() ** 2 / (carried @ carried)
            effect = max(1, (witnesses * seen + effect) / (witnesses + 1))
        freedom = self.count - 1 if self.are_speakers else len(self) / largest - 1
        return float(min(effect * (stdtrit(max(1, freedom), 1 - CHANCE / 2) / Z) ** 2, max(effect, largest)))

    def correlation(self, values: np.ndarray) -> float:
        """Between the values of two rows of one cluster, from 0 to 1. It is 1 where the rows cannot tell."""
        if self.largest_effect == 1:
            return 1.0
        return min(1.0, (self.design_effect(values) - 1) / (self.largest_effect - 1))
