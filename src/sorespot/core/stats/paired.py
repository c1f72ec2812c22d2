"""The change in a rate between two models, from the rows on which they disagree."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from sorespot.core.stats.clusters import CHANCE, Clusters, Z
from sorespot.core.stats.rates import Count

Verdict = Literal["better", "equivalent", "no_worse", "undecided", "worse"]
PASSING: tuple[Verdict, ...] = ("better", "equivalent", "no_worse")
_ROUNDING = 1e-9
_GROWTH = 1.15  # the steps by which more data is imagined
_MOST_GROWTH = 1000  # times today's


def growth_factors() -> Iterator[float]:
    """The amounts of data that are imagined, as multiples of today's."""
    factor = 1.0
    while factor < _MOST_GROWTH:
        yield (factor := factor * _GROWTH)


def verdict_of(low: float, high: float, tolerance: float) -> Verdict:
    """The verdict on the interval of a change, in a measure that is better when higher."""
    if low < -tolerance:
        return "worse" if high < 0 else "undecided"
    if high <= tolerance:
        return "equivalent"
    return "better" if low > 0 else "no_worse"


def mcnemar(fixed: float, regressed: float) -> float:
    """The exact test's two-sided p-value."""
    return min(1.0, 2 * Count(min(fixed, regressed), fixed + regressed).chance_of_so_few(0.5))


def _restricted(fixed: float, regressed: float, size: float, change: float) -> tuple[float, float]:
    """The likeliest shares of fixed and regressed rows that differ by `change` (Tango, 1998)."""
    linear = -fixed - regressed + (2 * size - fixed + regressed) * change
    root = math.sqrt(max(0, linear**2 + 8 * size * regressed * change * (1 - change)))
    share = max(0, -change, (root - linear) / (4 * size))
    return share + change, share


def _pearson(seen: list[float], expected: list[float]) -> float:
    """Imagined counts are fractions, so an empty cell may hold a trace of rounding."""
    cells = zip(seen, expected)
    return sum((count - mean) ** 2 / max(mean, 1e-30) if count > _ROUNDING else mean for count, mean in cells)


class Change(ABC):
    """The change between two models in a measure where higher is better."""

    scale: float = 1
    """0 where no row shows the measure."""

    @property
    @abstractmethod
    def change(self) -> float | None:
        """The new value minus the old. None until a disagreement has a label."""

    @property
    @abstractmethod
    def interval(self) -> tuple[float, float]: ...

    @abstractmethod
    def grown(self) -> Iterator[tuple[tuple[float, float], "Change"]]:
        """The same with ever more labels, and then more data, each with what `to_decide` gives for it."""

    def in_own_units(self) -> tuple[float | None, float, float]:
        """The new value minus the old, and its interval, even where lower is better."""
        return self.change, *self.interval

    def verdict(self, tolerance: float) -> Verdict:
        return verdict_of(*self.interval, tolerance)

    def to_decide(self, tolerance: float) -> tuple[float, float] | None:
        """If the rates stay as they are: the share of the disagreements to label, and the factor on all the data."""
        return next((needs for needs, more in self.grown() if more.verdict(tolerance) != "undecided"), None)


class Missing(NamedTuple):
    """Rows that the old model did not answer. They are in no comparison, but widen its interval."""

    rows: float = 0
    losses: float = 0
    """Those that may have regressed."""
    gains: float = 0
    """Those that may have been fixed."""


@dataclass(frozen=True)
class Tally(Change):
    """The change in a rate, from counts of the rows that were fixed and that regressed.

    The counts from `fixed` to `may_regress` are within a random sample of the disagreements.
    """

    rows: float
    disagreements: float
    sampled: float
    fixed: float
    regressed: float
    unlabelled: float = 0
    may_be_fixed: float = 0
    may_regress: float = 0
    """Those two are among the `unlabelled`."""
    design_effect: float = 1
    missing: Missing = field(default_factory=Missing)
    scale: float = 1
    """Turns a share of the rows into one of those that the rate is about."""

    @property
    def _plain_change(self) -> float:
        labelled = self.sampled - self.unlabelled
        return self.disagreements * (self.fixed - self.regressed) / (labelled * self.rows) if labelled else 0.0

    def _of_all_rows(self, share: float, side: int) -> float:
        """A change among the compared rows, as one among all.

        The missing rows go against the new model for a `side` of -1, and for it for 1.
        """
        unseen = {-1: -self.missing.losses, 0: 0, 1: self.missing.gains}[side]
        return self.scale * (share * self.rows + unseen) / max(1, self.rows + self.missing.rows)

    @property
    def change(self) -> float | None:
        if self.disagreements and self.sampled == self.unlabelled:
            return None
        return self._of_all_rows(self._plain_change, 0)

    @property
    def _worst_and_mirrored_best(self) -> tuple["Tally", "Tally"]:
        """The tally with every unlabelled row against the new model, and the one with every such row for it.

        The second has its fixes and regressions exchanged, so that one lower limit serves both ends of the interval.
        """
        worst = replace(self, regressed=self.regressed + self.may_regress, unlabelled=0)
        return worst, replace(self, fixed=self.regressed, regressed=self.fixed + self.may_be_fixed, unlabelled=0)

    @property
    def extremes(self) -> tuple[float, float]:
        """The change if every unknown row went against the new model, and if every one went for it."""
        worst, mirrored_best = self._worst_and_mirrored_best
        return self._of_all_rows(worst._plain_change, -1), self._of_all_rows(-mirrored_best._plain_change, 1)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Tango's score interval, with each unlabelled row against the end in question.

        It reaches zero unless the exact test agrees, so that it never contradicts `p_value`.
        """
        if not self.rows or not self.scale:
            return -1.0, 1.0
        worst, mirrored_best = self._worst_and_mirrored_best
        low = self._of_all_rows(worst._lower_limit(), -1)
        high = self._of_all_rows(-mirrored_best._lower_limit(), 1)
        if self.p_value > CHANCE:
            low = min(low, 0)
            high = max(high, 0)
        bound = 1 if abs(self.change or 0) <= 1 else self.scale
        return max(low, -bound) + 0.0, min(high, bound) + 0.0  # adding zero turns -0.0 into 0.0

    @property
    def p_value(self) -> float:
        """McNemar's, with the unknown rows taken to even the score."""
        fixed = min(self.fixed + self.may_be_fixed + self.missing.gains, max(self.fixed, self.regressed))
        regressed = min(self.regressed + self.may_regress + self.missing.losses, max(self.fixed, self.regressed))
        return mcnemar(fixed / self.design_effect, regressed / self.design_effect)

    @property
    def direction(self) -> int:
        """1 for a rise beyond chance, and -1 for such a fall."""
        low, high = self.interval
        return (low > 0) - (high < 0)

    def rises_despite(self, charges: np.ndarray) -> bool:
        """Whether a rise still stands with these fractions of a regression, one for each further row."""
        spread = math.sqrt(self.design_effect * (self.fixed + self.regressed + np.square(charges).sum()))
        return self.direction > 0 and bool(self.fixed - self.regressed - charges.sum() >= Z * spread)

    def grown(self) -> Iterator[tuple[tuple[float, float], "Tally"]]:
        """The same with ever more labels, and then more data. With no label yet, the models are taken as even."""
        labelled = self.sampled - self.unlabelled
        whole = self.disagreements
        won, lost = (count / labelled if labelled else 0.5 for count in (self.fixed, self.regressed))

        def imagined(size: float, factor: float) -> "Tally":
            sampled = factor * size
            return Tally(
                rows=factor * self.rows,
                disagreements=factor * whole,
                sampled=sampled,
                fixed=won * sampled,
                regressed=lost * sampled,
                design_effect=self.design_effect,
                missing=Missing(*(factor * n for n in self.missing)),
                scale=self.scale,
            )

        size = labelled
        while size < whole:
            size = min(whole, math.ceil(size * _GROWTH) + 1)
            yield (size / whole, 1), imagined(size, 1)
        for factor in growth_factors():
            yield (1, factor), imagined(whole, factor)

    def _lower_limit(self) -> float:
        """The lowest change that the counts do not refute."""
        edge = 1e-10
        critical = Z**2 * self.design_effect
        if self._misfit(-1 + edge) <= critical:
            return -1.0
        return float(
            brentq(lambda tried: self._misfit(tried) - critical, -1 + edge, self._plain_change - edge, xtol=1e-11)
        )

    def _misfit(self, change: float) -> float:
        """Pearson's statistic for the likeliest population with this change."""
        if self.sampled == self.disagreements:
            shares = _restricted(self.fixed, self.regressed, self.rows, change)
            seen = [self.fixed, self.regressed, self.rows - self.fixed - self.regressed]
            return _pearson(seen, [self.rows * share for share in (*shares, 1 - sum(shares))])
        agreements = self.rows - self.disagreements
        neither = self.sampled - self.fixed - self.regressed
        seen = [agreements, self.disagreements - self.sampled, self.fixed, self.regressed, neither]
        drawn = self.sampled / self.disagreements

        def cells(disagreeing: float) -> list[float]:
            within = _restricted(self.fixed, self.regressed, self.sampled, change / disagreeing)
            parts = [1 - drawn, *(drawn * share for share in (*within, max(0, 1 - sum(within))))]
            return [1 - disagreeing, *(disagreeing * part for part in parts)]

        def negative_log_likelihood(disagreeing: float) -> float:
            return -sum(count * math.log(max(share, 1e-300)) for count, share in zip(seen, cells(disagreeing)))

        best = minimize_scalar(
            negative_log_likelihood, bounds=(abs(change), 1), method="bounded", options={"xatol": 1e-12}
        )
        return _pearson(seen, [self.rows * share for share in cells(float(best.x))])


def whole_tally(gains: np.ndarray, clusters: Clusters) -> Tally:
    """The tally of fully labelled rows, from each one's gain: 1 where it was fixed, -1 where it regressed, else 0."""
    fixed = int((gains > 0).sum())
    regressed = int((gains < 0).sum())
    changed = fixed + regressed
    return Tally(len(gains), changed, changed, fixed, regressed, design_effect=clusters.design_effect(gains))


def _sample_size(is_labelled: np.ndarray) -> int:
    """The length of that beginning of the order whose length and gaps promise the narrowest interval."""
    if not len(is_labelled):
        return 0
    sizes = np.arange(1, len(is_labelled) + 1)
    unlabelled_share = (~is_labelled).cumsum() / sizes
    sampling_error = Z / np.sqrt(sizes)
    return int(np.argmin(unlabelled_share + sampling_error)) + 1


def tally_of(worst: np.ndarray, best: np.ndarray, order: np.ndarray, labelled: np.ndarray, clusters: Clusters) -> Tally:
    """The tally of partly labelled rows, from the least and the most that each may have gained.

    `order` has the disagreements, as they are asked. Labels that were chosen in some other way, such as one model's
    likely errors, would bias the estimate. So the sample is a beginning of that order, gaps and all.
    """
    size = _sample_size(labelled[order])
    sample = order[:size]
    known = sample[labelled[sample]]
    gaps = sample[~labelled[sample]]

    def design_effect(gains: np.ndarray) -> float:
        """That of each row's part in the estimate: a sampled one stands for others too."""
        parts = np.zeros(len(gains))
        mean = gains[sample].mean() if size else 0
        parts[order] = mean
        parts[sample] += (gains[sample] - mean) * len(order) / max(1, size)
        return clusters.design_effect(parts)

    return Tally(
        rows=len(worst),
        disagreements=len(order),
        sampled=size,
        fixed=int((worst[known] > 0).sum()),
        regressed=int((worst[known] < 0).sum()),
        unlabelled=len(gaps),
        may_be_fixed=int((best[gaps] > 0).sum()),
        may_regress=int((worst[gaps] < 0).sum()),
        design_effect=max(design_effect(worst), design_effect(best)) if len(gaps) else design_effect(worst),
    )
