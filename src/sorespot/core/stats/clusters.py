"""Rows that are not independent, and how much less they tell for that."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import ndtri, stdtrit

CHANCE = 0.05
"""That an interval misses, or that a test finds what is not there."""
Z = float(ndtri(1 - CHANCE / 2))
FEWEST_CLUSTERS = 10
"""With fewer, the spread between clusters is itself little more than a guess."""


@dataclass(frozen=True, eq=False)
class Clusters:
    numbers: np.ndarray
    """Each row's cluster, such as its scene."""

    noun: ClassVar[str] = "cluster"
    row_noun: ClassVar[str] = "input"
    are_disjoint: ClassVar[bool] = True

    @classmethod
    def independent(cls, size: int) -> "Clusters":
        return cls(np.arange(size))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray | slice) -> "Clusters":
        return type(self)(self.numbers[rows])

    @cached_property
    def dense(self) -> np.ndarray:
        """The same, numbered from 0 without gaps."""
        return np.unique(self.numbers, return_inverse=True)[1].reshape(self.numbers.shape)

    @cached_property
    def count(self) -> int:
        return int(self.dense.max(initial=-1)) + 1

    @property
    def are_too_few(self) -> bool:
        return self.count < FEWEST_CLUSTERS and self.largest_effect > 1

    @property
    def distinct_rows(self) -> int:
        """How many rows are left without repeats. A further shot of a scene asks nothing new."""
        return self.count

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of the values in each cluster."""
        return np.bincount(self.dense, values, self.count)

    def products(self, values: np.ndarray) -> float:
        """The sum of products over all pairs of rows that share a cluster. Of residuals, it is the robust variance."""
        return float(np.square(self.sums(values)).sum())

    @cached_property
    def largest_effect(self) -> float:
        """The design effect if the rows of a cluster all had one outcome."""
        return self.products(np.ones(len(self))) / len(self) if len(self) else 1.0

    @cached_property
    def _assumed_effect(self) -> float:
        """The design effect until errors show otherwise: the shots of one scene are taken as equal."""
        return self.largest_effect

    @property
    def _draws(self) -> float:
        return len(self) / self.largest_effect

    def design_effect(self, values: np.ndarray) -> float:
        """How many times more rows it takes to tell the mean of `values` than independent rows would: at least 1.

        The cluster-robust estimate is too low where few clusters hold an event, and says nothing where none does. So
        one more cluster is imagined, with the assumed effect, and Student's t allows for their number.
        """
        largest = self.largest_effect
        residuals = values - values.mean() if len(self) else values
        unshared = 1 - largest / max(1, len(self))
        squares = np.square(residuals, dtype=float)
        if largest == 1 or unshared < 1e-9:
            return largest
        effect = self._assumed_effect
        if total := squares.sum():
            observed = self.products(residuals) / total / unshared
            by_cluster = self.sums(squares)
            informative_clusters = by_cluster.sum() ** 2 / (by_cluster @ by_cluster)  # Kish's effective number
            effect = max(1, (informative_clusters * observed + effect) / (informative_clusters + 1))
        student_t = stdtrit(max(1, self._draws - 1), 1 - CHANCE / 2)
        widened = effect * (student_t / Z) ** 2
        return float(min(widened, max(effect, largest)))

    def correlation(self, values: np.ndarray) -> float:
        """Between the values of two rows of one cluster, from 0 to 1. It is 1 where the rows cannot tell."""
        if self.largest_effect == 1:
            return 1.0
        return min(1.0, (self.design_effect(values) - 1) / (self.largest_effect - 1))
