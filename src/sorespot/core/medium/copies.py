"""How a kind of input tells a copy from a look-alike, without a model."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

COPYING_MISFIT = 0.002
"""The likeness that even careful copying may cost."""


class CopyFinder(ABC):
    least_likeness: float
    """That a copy has."""

    def copying_misfit(self, x: Tensor, sizes: np.ndarray | None) -> np.ndarray:
        """`COPYING_MISFIT` for each input, or more where it is easily spoilt. `sizes` are as in `Fitted`."""
        return np.full(len(x), COPYING_MISFIT)

    @abstractmethod
    def keys(self, x: Tensor) -> Tensor:
        """(inputs, a few numbers) of unit length, by which an original is looked up."""

    def queries(self, x: Tensor) -> Tensor:
        """(inputs, ways, a few numbers): the key of each one's original, for each way in which it may have been cut.

        The first way is not at all.
        """
        return self.keys(x)[:, None]

    @abstractmethod
    def likeness(self, x: Tensor, originals: Tensor, ways: Tensor) -> Tensor:
        """Of each pair: the correlation of their details where they overlap, once they are aligned."""
