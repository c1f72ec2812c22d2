"""How well a model's logits on the first rows of a labelled sample suit the labels, for each task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata
from torch import Tensor

from sorespot.core.model.heads import Head
from sorespot.core.preflight.evidence import answers, beats_chance
from sorespot.core.stats.thresholds import Sweep

_SHUFFLES = 100
_SOFTNESS = 0.2
"""Of the scores' spread. A trial near the threshold counts in part, which steadies a comparison."""


@dataclass(frozen=True)
class Marks:
    error: float
    """The figure that is reported, as a share that should be small."""
    losses: np.ndarray
    """For each independent part of the sample: an input, or a speaker."""

    def lead(self, over: "Marks") -> float:
        """In standard errors. A loss that no part shows may still be in the next one."""
        gains = over.losses - self.losses
        return float(gains.mean() / np.sqrt(gains.var() / len(gains) + (0.25 / len(gains)) ** 2 + 0.002**2))


class Judge(ABC):
    measure: str

    def __init__(self, y: np.ndarray) -> None:
        self.y = y

    @abstractmethod
    def marks(self, logits: Tensor) -> Marks: ...

    @abstractmethod
    def beats_chance(self, logits: Tensor) -> bool:
        """A permutation test, at about 1%."""

    def shown(self, marks: Marks) -> str:
        return f"{1 - marks.error:.1%}"


class OfClasses(Judge):
    measure = "accuracy"

    def __init__(self, y: np.ndarray, head: Head) -> None:
        super().__init__(y)
        self._head = head

    def marks(self, logits: Tensor) -> Marks:
        found = answers(self._head, logits, self.y)
        return Marks(1 - float(found.right.mean()), found.losses / 4)

    def beats_chance(self, logits: Tensor) -> bool:
        return beats_chance(self._head.decide(logits).numpy(), self.y[: len(logits)])


class OfSpeakers(Judge):
    """Every pair of the sample is a trial. Its logits are unit embeddings."""

    measure = "the equal error rate"

    def _pairs(self, logits: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, second = np.triu_indices(len(logits), 1)
        return first, second, (logits @ logits.T).numpy()[first, second]

    def trials(self, logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Cosines, and whether each is of one speaker."""
        first, second, cosines = self._pairs(logits)
        return cosines, self.y[first] == self.y[second]

    def marks(self, logits: Tensor) -> Marks:
        first, second, cosines = self._pairs(logits)
        speaker = np.unique(self.y[: len(logits)], return_inverse=True)[1]
        same, size = speaker[first] == speaker[second], speaker.max() + 1
        if not (sweep := Sweep.of(cosines, same)).has_both_kinds:
            return Marks(0.5, np.full(size, 0.5))
        spread = _SOFTNESS * (cosines[same].std() + cosines[~same].std()) / 2 + 1e-9
        wrong = expit((cosines - sweep.thresholds[sweep.equal_error_at]) * np.where(same, -1, 1) / spread)
        shares = wrong / np.where(same, same.sum(), (~same).sum())
        losses = sum(np.bincount(speaker[half], shares, size) for half in (first, second))
        return Marks(sweep.eer, np.asarray(losses) * size / 4)

    def beats_chance(self, logits: Tensor) -> bool:
        cosines, y, generator = (logits @ logits.T).numpy(), self.y[: len(logits)], np.random.default_rng(0)
        first, second = np.nonzero(np.triu(y[:, None] == y, 1))
        orders = (generator.permutation(len(y)) for _ in range(_SHUFFLES))
        return bool(cosines[first, second].sum() > max(cosines[o[first], o[second]].sum() for o in orders))

    def shown(self, marks: Marks) -> str:
        return f"{marks.error:.1%}"


class OfLabels(Judge):
    """`y` is (inputs, labels). Ranks decide, so the thresholds have no part."""

    measure = "the mean AUROC"

    @staticmethod
    def ranks(logits: Tensor) -> np.ndarray:
        return np.asarray((rankdata(logits.numpy(), axis=0) - 0.5) / len(logits) - 0.5)

    @staticmethod
    def weights(y: np.ndarray) -> np.ndarray:
        """Those whose product with a column of ranks is its AUROC less a half. Zero for a label that never varies."""
        on = y.sum(0)
        return np.where(y > 0, 1 / on.clip(1), -1 / (len(y) - on).clip(1)) * (on % len(y) > 0)

    def marks(self, logits: Tensor) -> Marks:
        weights = self.weights(self.y[: len(logits)])
        shares = (weights * self.ranks(logits)).sum(1) / max(1, weights.any(0).sum())
        return Marks(0.5 - float(shares.sum()), 0.5 - shares * len(logits))

    def beats_chance(self, logits: Tensor) -> bool:
        ranks, weights, generator = self.ranks(logits), self.weights(self.y[: len(logits)]), np.random.default_rng(0)
        return bool(
            (ranks * weights).sum() > max((generator.permutation(ranks) * weights).sum() for _ in range(_SHUFFLES))
        )
