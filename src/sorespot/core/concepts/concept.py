"""A concept of a class, and the inputs that carry it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sorespot.core.concepts.patterns import Pattern, textures
from sorespot.core.concepts.stage import Stage

_AT_ONCE = 32
_CLARITY_SLACK = 0.1  # how much less of the variance the chosen split may explain than the best one
_LEAST_VARIANCE = 1e-3  # of a side, as a share of the whole

Origin = Literal["neurons", "property", "metadata", "words"]


@dataclass(frozen=True)
class _Side:
    """The values on one side of each possible split."""

    weight: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> "_Side":
        weight, total, squares = ((weights * values**power).cumsum()[:-1] for power in range(3))
        return cls(weight, (squares / weight - (total / weight) ** 2).clip(0))

    def reversed(self) -> "_Side":
        return _Side(self.weight[::-1], self.variance[::-1])

    @property
    def unexplained(self) -> np.ndarray:
        return np.asarray(self.weight * self.variance)

    @property
    def misfit(self) -> np.ndarray:
        """Of a bell curve of its own width, as in Kittler and Illingworth's minimum-error threshold."""
        return np.asarray(self.weight * (np.log(self.variance + _LEAST_VARIANCE) / 2 - np.log(self.weight)))


@dataclass(frozen=True)
class Split:
    """Where the carriers of a concept part from the rest."""

    level: float
    clarity: float
    """The share of the variance that the best split explains: 0.64 for one bell curve, and 1 for on or off."""

    @classmethod
    def of(cls, presence: np.ndarray, is_of_class: np.ndarray) -> "Split":
        """The class weighs as much as all the others, or a rare one would not show."""
        weights = np.where(is_of_class, 0.5 / max(1, is_of_class.sum()), 0.5 / max(1, (~is_of_class).sum()))
        order = np.argsort(presence)
        values = presence[order].astype(float)
        weights = weights[order] / weights.sum()
        standard = values - weights @ values
        standard /= np.sqrt(weights @ standard**2 + 1e-30)
        below = _Side.of(standard, weights)
        above = _Side.of(standard[::-1], weights[::-1]).reversed()
        explained = np.where(np.diff(values) > 0, 1 - below.unexplained - above.unexplained, 0)
        # A mark looks much the same on every carrier, while its lack takes many forms. Two means alone cut too low.
        is_near_best = explained >= explained.max() - _CLARITY_SLACK
        best = int(np.where(is_near_best, below.misfit + above.misfit, np.inf).argmin())
        return cls(float(values[best : best + 2].mean()), float(explained.max()))


@dataclass(frozen=True)
class Concept:
    label: int
    """Its class."""
    share: float
    """Of the evidence for that class."""
    origin: Origin
    presence: np.ndarray
    """For each input that was examined. NaN where that is not known."""
    split: Split
    pattern: Pattern | None = None
    """None for a cue, which covers the whole input."""
    name: str = ""

    @property
    def carries(self) -> np.ndarray:
        return self.presence > self.split.level

    def plainest_carriers(self, count: int) -> np.ndarray:
        """The places of those that show it most."""
        return np.argsort(-self.presence, kind="stable")[: min(count, int(self.carries.sum()))]


@dataclass(frozen=True)
class Finder:
    """Finds a pattern in new inputs."""

    stage: Stage
    centre: Tensor
    pattern: Pattern
    level: float
    """Of presence, above which an input carries it."""

    def seen(self, x: Tensor) -> Tensor:
        return torch.cat([textures(self.stage.places(part).cpu(), self.centre) for part in x.split(_AT_ONCE)])

    def carries(self, x: Tensor) -> Tensor:
        return torch.cat([self.pattern.presence(self.seen(part)) > self.level for part in x.split(_AT_ONCE)])
