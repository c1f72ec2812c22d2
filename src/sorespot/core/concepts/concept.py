"""A concept of a class, and the inputs that carry it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sorespot.core.concepts.patterns import Pattern, textures
from sorespot.core.concepts.stage import Stage

_AT_ONCE = 32

Origin = Literal["neurons", "property", "metadata", "words"]


@dataclass(frozen=True)
class Split:
    """Where the carriers of a concept part from the rest."""

    level: float
    clarity: float
    """The share of the variance in presence that the split explains: 0.64 for one bell curve, and 1 for on or off."""

    @classmethod
    def of(cls, presence: np.ndarray, is_of_class: np.ndarray) -> "Split":
        """By two means. The class weighs as much as all the others, or a rare one would not show."""
        weights = np.where(is_of_class, 0.5 / max(1, is_of_class.sum()), 0.5 / max(1, (~is_of_class).sum()))
        order = np.argsort(presence)
        values = presence[order].astype(float)
        weights = weights[order] / weights.sum()
        centred = values - weights @ values
        below = weights.cumsum()[:-1]
        explained = np.square((weights * centred).cumsum()[:-1]) / (below * (1 - below))
        best = int(np.where(np.diff(values) > 0, explained, -1).argmax())
        return cls(float(values[best : best + 2].mean()), float(explained[best] / (weights @ centred**2 + 1e-30)))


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
