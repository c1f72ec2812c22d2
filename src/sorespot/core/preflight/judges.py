"""How well a model's logits on the first rows of a labelled sample suit the labels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sorespot.core import notices
from sorespot.core.preflight.problems import Problem

FEWEST_LABELS = 20
SHUFFLES = 100
_NEAR_CHANCE = 0.42
"""An equal error rate, or 1 less the AUROC."""


@dataclass(frozen=True)
class Marks:
    error: float
    """The figure that is reported, as a share that should be small."""
    losses: np.ndarray
    """For each independent part of the sample: an input, or a speaker."""
    miscalibration: float = 0
    """How many doublings the best temperature is from 1, where that is known."""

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


def at_chance(judge: Judge, logits: Tensor) -> Problem | None:
    marks = judge.marks(logits)
    informed = judge.beats_chance(logits)
    if len(logits) >= FEWEST_LABELS and (marks.error > _NEAR_CHANCE or (not informed and marks.error > 0.3)):
        symptom = f"{judge.measure} is {judge.shown(marks)}, about chance"
        return Problem("chance", f"{symptom}. Check the weights, the labels and the preprocessing.")
    if len(logits) < FEWEST_LABELS or not informed:
        notices.skip("accuracy", f"{len(logits)} labelled inputs are too few to test the model against chance")
    return None
