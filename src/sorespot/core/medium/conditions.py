"""Conditions under which a model may have to work, each at five strengths in real units."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import randomness
from sorespot.core.medium import Medium
from sorespot.core.medium.changes import DICE


@dataclass(frozen=True)
class Condition:
    name: str
    change: str
    unit: str
    strengths: tuple[float, ...]
    """From mild to harsh."""
    slope: float = 1
    offset: float = 0
    """With `slope`, from a strength to the change's own amount."""

    def applied(self, medium: Medium, x: Tensor, keys: np.ndarray, strength: float) -> Tensor:
        """An input keeps its own noise and direction at every strength."""
        draws = randomness.uniform(keys, self.name, 1 + DICE).to(x.device)
        amount = x.new_full((len(x), 1), self.offset + self.slope * strength)
        if medium.changes[self.change].signed:
            amount = torch.where(draws[:, :1] < 0.5, -amount, amount)
        dice = draws[:, 1:]
        dice[:, -1] = 0  # a camera that is turned sees no black corners
        return medium.to_grid(medium.transform(x, {self.change: amount}, dice))
