"""An audit: a sample drawn with known probabilities, and the interval for the error rate that it supports.

The estimate is the sum of the risks, corrected by the sample's residuals over their probabilities: a
Horvitz–Thompson difference estimator. It is unbiased however poor the risks are; good ones only make it narrower.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sorespot.core.stats.clusters import Z
from sorespot.core.stats.rates import Rate, wilson

_EVEN_SHARE = 0.4
"""This much of the sample is spread evenly, so that errors which the ranker misses are still found."""
_STRATUM_DRAWS = 8  # rows that are expected to be drawn from each stratum
_RISK_FLOOR = 1e-3  # keeps a risk of exactly 0 or 1 from ruling out a surprise
_UNKNOWN_RISK = 0.5  # of a row that has neither an answer nor a risk


def probabilities(risk: np.ndarray, count: int) -> np.ndarray:
    """Inclusion probabilities that sum to `count`, none over 1."""
    spread = np.sqrt(risk * (1 - risk)) + 1e-12
    weight = (1 - _EVEN_SHARE) * spread / spread.mean() + _EVEN_SHARE
    certain = np.zeros(len(risk), bool)
    while not certain.all():
        inclusion = np.where(certain, 1, weight * (count - certain.sum()) / weight[~certain].sum())
        if inclusion.max() <= 1:
            return inclusion
        certain |= inclusion >= 1
    return np.ones(len(risk))


def strata(risk: np.ndarray, inclusion: np.ndarray) -> np.ndarray:
    """Each row's stratum: rows of similar risk, of which about `_STRATUM_DRAWS` will be drawn."""
    order = np.argsort(risk, kind="stable")
    stratum = np.zeros(len(risk))
    stratum[order] = np.cumsum(inclusion[order]) // _STRATUM_DRAWS
    return stratum


def draw(stratum: np.ndarray, inclusion: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Systematic sampling along the strata, shuffled inside each. The result keeps that order."""
    order = np.argsort(stratum + generator.random(len(inclusion)))
    points = np.arange(round(inclusion.sum())) + generator.random()
    return order[np.searchsorted(np.cumsum(inclusion[order]), points).clip(max=len(order) - 1)]


def surprise_weights(risk: np.ndarray, inclusion: np.ndarray) -> tuple[float, float]:
    """The variance that one more error would add to the estimate, and that one fewer would add."""
    missed = (1 - risk) * (risk + _RISK_FLOOR) ** 0.5
    unexpected = risk * (1 + _RISK_FLOOR - risk) ** 0.5
    more, fewer = (float((1 / inclusion - 1) @ w / max(w.sum(), 1e-12)) for w in (missed, unexpected))
    return more, fewer


@dataclass(frozen=True)
class Sample:
    """An audit with its answers. Counts are of errors in the whole pool."""

    expected: float
    """Errors known exactly, plus the risks of all the rows that the sample stands for."""
    unknown: int
    """Rows outside the sample's reach whose answers are missing."""
    risk: np.ndarray
    inclusion: np.ndarray
    wrong: np.ndarray
    """1, 0, or NaN for unanswered."""
    surprise: tuple[float, float]
    rows: frozenset[int] = frozenset()
    """Which rows were drawn, where that matters: beside other audits of the pool."""

    def total(self, unanswered: float | None) -> tuple[float, float]:
        """The estimate and its variance, with every unanswered row taken as this, or else at its risk."""
        wrong = np.where(np.isnan(self.wrong), self.risk if unanswered is None else unanswered, self.wrong)
        terms = (wrong - self.risk) / self.inclusion
        noise = terms * np.sqrt(1 - self.inclusion)
        # Differences between neighbours in the order of the draw leave out what the strata explain.
        variance = len(noise) * np.mean(np.diff(noise) ** 2) / 2 if len(noise) > 1 else np.sum(noise**2)
        unknown_errors = self.unknown * (_UNKNOWN_RISK if unanswered is None else unanswered)
        return self.expected + terms.sum() + unknown_errors, float(variance)


def _shares_and_correlation(samples: Sequence[Sample]) -> tuple[np.ndarray, np.ndarray]:
    """Each audit's share of the joint estimate, and the correlation between the audits' errors.

    Audits that share rows err together, so the same one drawn twice counts once.
    """
    sizes = np.array([max(1, len(sample.risk)) for sample in samples], float)
    common_rows = np.array([[len(one.rows & other.rows) for other in samples] for one in samples])
    correlation = np.maximum(common_rows / np.sqrt(np.outer(sizes, sizes)), np.eye(len(samples)))
    copies = correlation.sum(1)
    return sizes / (copies * (sizes / copies).sum()), correlation


def error_interval(samples: Sequence[Sample], pool_size: int) -> tuple[float, float, float]:
    """The error rate, and a 95% interval for it.

    Like Wilson's, it judges each candidate value by the variance that the sample would have if that value
    were true. A normal interval would be too short whenever the sample happens to hold few errors.
    """
    shares, correlation = _shares_and_correlation(samples)

    def joint_variance(variances: Sequence[float] | np.ndarray) -> float:
        errors = shares * np.sqrt(variances)
        return float(errors @ correlation @ errors)

    def bound(is_upper: bool) -> float:
        totals, variances = np.array([sample.total(unanswered=is_upper) for sample in samples]).T
        surprises = [more if is_upper else fewer for more, fewer in (sample.surprise for sample in samples)]
        shift = Z**2 * joint_variance(surprises) / 2
        distance = shift + np.sqrt(shift**2 + Z**2 * joint_variance(variances))
        return float(shares @ totals + (distance if is_upper else -distance))

    estimate = shares @ [sample.total(None)[0] for sample in samples]
    errors = np.array([estimate, bound(is_upper=False), bound(is_upper=True)])
    centre, low, high = (errors / pool_size).clip(0, 1).tolist()
    return centre, low, high


def beyond_the_pool(rate: Rate, pool_size: int, design_effect: float) -> Rate:
    """The rate with its interval widened to hold for other scenes too.

    An audit tells of its own pool. Where that is a few scenes shot many times, other scenes may show otherwise.
    """
    if design_effect <= 1:
        return rate
    size = pool_size / (design_effect - 1)
    within_pool = np.subtract(rate[1:], rate.value)
    between_pools = np.subtract(wilson(rate.value * size, size), rate.value)
    down, up = np.hypot(within_pool, between_pools)
    return Rate(rate.value, max(0.0, float(rate.value - down)), min(1.0, float(rate.value + up)))
