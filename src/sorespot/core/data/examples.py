"""Labelled inputs or features in memory, for training."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Examples:
    x: Tensor
    y: Tensor

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> "Examples":
        return Examples(self.x[rows], self.y[rows])

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(torch.cat([self.x, other.x]), torch.cat([self.y, other.y]))
