"""One belief about each input: which classes it may truly be of. Picks, guesses and hints are all read from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_KEPT = 10  # classes of each input; a whole table of a large pool would not fit in memory


@dataclass(frozen=True)
class Belief:
    classes: np.ndarray
    """(inputs, a few), the likeliest first."""
    chances: np.ndarray
    """The probability of each of those."""

    @classmethod
    def of(cls, probabilities: Tensor) -> "Belief":
        chances, classes = probabilities.topk(min(_KEPT, probabilities.shape[1]))
        return cls(classes.int().cpu().numpy(), chances.float().cpu().numpy())

    @classmethod
    def joined(cls, parts: Sequence["Belief"]) -> "Belief":
        return cls(np.concatenate([part.classes for part in parts]), np.concatenate([part.chances for part in parts]))

    def __getitem__(self, chosen: np.ndarray) -> "Belief":
        return Belief(self.classes[chosen], self.chances[chosen])

    def table(self, classes: int) -> Tensor:
        """(inputs, classes), with zeros for the classes that are not among an input's likeliest."""
        places = torch.from_numpy(self.classes).long()
        return torch.zeros(len(places), classes).scatter(1, places, torch.from_numpy(self.chances))

    def chance_of(self, y: np.ndarray) -> np.ndarray:
        """Of one class for each input. It is 0 for a class that is not among its likeliest."""
        return np.asarray(np.where(self.classes == y[:, None], self.chances, 0).sum(1))
