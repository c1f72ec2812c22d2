"""What happens at every threshold on a score, where a row is accepted if its score is at least the threshold."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

HIGHEST_COSINE = 1 - 1e-7
TARGET_PRIOR = 0.01
"""The share of true trials that minDCF assumes, as in Kaldi."""


@dataclass(frozen=True)
class Sweep:
    thresholds: np.ndarray
    """The distinct scores, falling."""
    hits: np.ndarray
    """At each, how many positive rows are accepted."""
    false_alarms: np.ndarray
    prior: float = TARGET_PRIOR

    @classmethod
    def of(cls, scores: np.ndarray, positive: np.ndarray, prior: float = TARGET_PRIOR) -> "Sweep":
        order = np.argsort(-scores, kind="stable")
        ranked = scores[order]
        ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True)[: len(ranked)])
        hits = positive[order].cumsum()[ends]
        return cls(ranked[ends], hits, ends + 1 - hits, prior)

    @property
    def has_both_kinds(self) -> bool:
        return bool(len(self.hits) and self.hits[-1] and self.false_alarms[-1])

    @property
    def accepted(self) -> np.ndarray:
        return self.hits + self.false_alarms

    @property
    def precision(self) -> np.ndarray:
        return self.hits / self.accepted

    @property
    def recall(self) -> np.ndarray:
        return self.hits / self.hits[-1]

    @property
    def false_alarm_rate(self) -> np.ndarray:
        return self.false_alarms / self.false_alarms[-1]

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.hits / (self.accepted + self.hits[-1])

    @property
    def auroc(self) -> float:
        if not self.has_both_kinds:
            return np.nan
        recall = np.append(0, self.recall)
        return float(np.diff(self.false_alarm_rate, prepend=0) @ (recall[1:] + recall[:-1]) / 2)

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision) if self.has_both_kinds else np.nan

    def between(self, at: int) -> float:
        """A short number that accepts the same rows as the threshold there."""
        top = float(self.thresholds[at])
        return shortest_between(float(self.thresholds[at + 1]) if at + 1 < len(self.thresholds) else top - 0.01, top)

    @property
    def equal_error_at(self) -> int:
        return int(np.abs(1 - self.recall - self.false_alarm_rate).argmin())

    @property
    def equal_error_threshold(self) -> float:
        """For cosines, whose threshold must stay below 1."""
        return min(self.between(self.equal_error_at), HIGHEST_COSINE)

    @property
    def eer(self) -> float:
        """Where the line through the rates of misses and false alarms crosses the diagonal."""
        if not self.has_both_kinds:
            return np.nan
        false_alarms = np.append(0, self.false_alarm_rate)
        misses = np.append(1, 1 - self.recall)
        return float(np.interp(0, false_alarms - misses, false_alarms))

    @property
    def costs(self) -> np.ndarray:
        """Kaldi's detection cost, as a share of that of rejecting everything."""
        return 1 - self.recall + (1 / self.prior - 1) * self.false_alarm_rate

    @property
    def min_dcf(self) -> float:
        return float(self.costs.min(initial=1)) if self.has_both_kinds else np.nan


def shortest_between(low: float, high: float) -> float:
    """It keeps clear of both, so that rounding cannot move them across it."""
    middle = (low + high) / 2
    short = (float(f"{middle:.{digits}g}") for digits in range(2, 17))
    return next((number for number in short if abs(number - middle) < (high - low) / 4), middle)


def probability_between(sweep: Sweep, at: int) -> float:
    """A short probability that accepts the same rows as the threshold there."""
    top = float(expit(np.float64(sweep.thresholds[at])))
    bottom = float(expit(np.float64(sweep.thresholds[at + 1]))) if at + 1 < len(sweep.thresholds) else 0
    return shortest_between(bottom, top)
