"""The change in accuracy between two models, from counts of the inputs on which they disagree."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import bdtr

from sorespot.core.intervals import Z

Verdict = Literal["better", "worse", "equivalent", "undecided"]


def mcnemar(fixed: int, regressed: int) -> float:
    """The exact test's two-sided p-value."""
    return min(1.0, 2 * float(bdtr(min(fixed, regressed), fixed + regressed, 0.5))) if fixed + regressed else 1.0


def _restricted(fixed: int, regressed: int, size: int, change: float) -> tuple[float, float]:
    """The likeliest shares of fixed and regressed inputs that differ by `change` (Tango, 1998)."""
    linear = -fixed - regressed + (2 * size - fixed + regressed) * change
    root = math.sqrt(max(0, linear**2 + 8 * size * regressed * change * (1 - change)))
    share = max(0, -change, (root - linear) / (4 * size))
    return share + change, share


@dataclass(frozen=True)
class Tally:
    """`fixed`, `regressed` and `unanswered` are counts within a random sample of the disagreements."""

    inputs: int
    disagreements: int
    sampled: int
    fixed: int
    regressed: int
    unanswered: int = 0
    widening: float = 1
    """Of the interval, where the inputs are not independent."""

    @property
    def change(self) -> float | None:
        """New accuracy minus old."""
        if answered := self.sampled - self.unanswered:
            return self.disagreements * (self.fixed - self.regressed) / (answered * self.inputs)
        return None if self.disagreements else 0.0

    @cached_property
    def interval(self) -> tuple[float, float]:
        """95%. It is Tango's score interval where all are answered. Those that are not may have gone either way."""
        worst = replace(self, regressed=self.regressed + self.unanswered, unanswered=0)
        mirrored_best = replace(self, fixed=self.regressed, regressed=self.fixed + self.unanswered, unanswered=0)
        return worst._lower_limit(), 0.0 - mirrored_best._lower_limit()

    @property
    def p_value(self) -> float:
        """McNemar's, with the unanswered taken to even the score."""
        fewer, more = sorted((self.fixed, self.regressed))
        return mcnemar(min(fewer + self.unanswered, more), more)

    def verdict(self, tolerance: float) -> Verdict:
        low, high = self.interval
        if -tolerance <= low and high <= tolerance:
            return "equivalent"
        return "worse" if high < 0 else "better" if low > 0 else "undecided"

    def _lower_limit(self) -> float:
        change, edge = self.change or 0.0, 1e-10
        if self._misfit(-1 + edge) <= Z**2:
            return -1.0
        limit = brentq(lambda tried: self._misfit(tried) - Z**2, -1 + edge, change - edge, xtol=1e-11)
        return max(-1.0, change + self.widening * (float(limit) - change))

    def _misfit(self, change: float) -> float:
        """Pearson's statistic for the likeliest population with this change."""
        if self.sampled == self.disagreements:
            shares = _restricted(self.fixed, self.regressed, self.inputs, change)
            seen = [self.fixed, self.regressed, self.inputs - self.fixed - self.regressed]
            return _pearson(seen, [self.inputs * share for share in (*shares, 1 - sum(shares))])
        agreements, neither = self.inputs - self.disagreements, self.sampled - self.fixed - self.regressed
        seen = [agreements, self.disagreements - self.sampled, self.fixed, self.regressed, neither]
        drawn = self.sampled / self.disagreements

        def cells(disagreeing: float) -> list[float]:
            within = _restricted(self.fixed, self.regressed, self.sampled, change / disagreeing)
            parts = [1 - drawn, *(drawn * share for share in (*within, max(0, 1 - sum(within))))]
            return [1 - disagreeing, *(disagreeing * part for part in parts)]

        def surprise(disagreeing: float) -> float:
            return -sum(count * math.log(max(share, 1e-300)) for count, share in zip(seen, cells(disagreeing)))

        best = minimize_scalar(surprise, bounds=(abs(change), 1), method="bounded", options={"xatol": 1e-12})
        return _pearson(seen, [self.inputs * share for share in cells(float(best.x))])


def _pearson(seen: list[int], expected: list[float]) -> float:
    return sum((count - mean) ** 2 / max(mean, 1e-30) if count else mean for count, mean in zip(seen, expected))


def tally_of(inputs: int, fixed: np.ndarray, regressed: np.ndarray, answered: np.ndarray) -> Tally:
    """From a bool for each disagreement, in the random order in which they are asked.

    Answers that were chosen in some other way, such as one model's likely errors, would bias the estimate. So the
    sample is a beginning of that order, gaps and all: the one whose length and gaps promise the narrowest interval.
    """
    sizes = np.arange(1, len(answered) + 1)
    size = int(np.argmin((~answered).cumsum() / sizes + Z / np.sqrt(sizes))) + 1 if len(answered) else 0
    return Tally(inputs, len(answered), size, *(int(marks[:size].sum()) for marks in (fixed, regressed, ~answered)))


def design_effect(gains: np.ndarray, speakers: np.ndarray) -> float:
    """How many times larger the variance of the mean gain is for trials that share speakers, (trials, 2), at least 1.

    It is the dyadic cluster-robust variance: the sum of products of residuals over all trials with a speaker in common.
    """
    residuals, (low, high) = gains - gains.mean(), np.sort(speakers, 1).T
    two = low != high
    by_speaker = np.bincount(np.append(low, high[two]), np.append(residuals, residuals[two]))
    by_pair = np.bincount(np.unique(low[two] * (high.max() + 1) + high[two], return_inverse=True)[1], residuals[two])
    return max(1.0, float((by_speaker @ by_speaker - by_pair @ by_pair) / max(residuals @ residuals, 1e-12)))
