"""What happens at every threshold on a score, where a row is accepted if its score is at least the threshold."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sweep:
    thresholds: np.ndarray
    """The distinct scores, falling."""
    hits: np.ndarray
    """At each, how many positive rows are accepted."""
    false_alarms: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, positive: np.ndarray) -> "Sweep":
        order = np.argsort(-scores, kind="stable")
        ranked = scores[order]
        ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True)[: len(ranked)])
        hits = positive[order].cumsum()[ends]
        return cls(ranked[ends], hits, ends + 1 - hits)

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
