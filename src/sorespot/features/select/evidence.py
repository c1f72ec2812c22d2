"""What the model's own passes show of a pool, ready to be weighed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.label_arrays import UNLABELLED, Label
from sorespot.core.model.head import Head
from sorespot.features.select.signals import PartialSignal, Signals


@dataclass(frozen=True)
class Evidence:
    head: Head
    rows: np.ndarray
    """Of the pool."""
    logits: Tensor
    """The model's, for those."""
    reference_rows: np.ndarray
    labels: Tensor
    """Of those."""
    parts: Sequence[tuple[Signals, float]]
    """Each with its share of the belief."""
    partial_signals: Sequence[PartialSignal]
    duplicates: Callable[[np.ndarray], np.ndarray]
    """From each row's risk to a number that near-duplicates share."""
    new_scenes: float = 0
    """How far another view of the riskiest inputs would add to it, from 0 to 1."""

    def known(self, answers: Mapping[int, Label]) -> Tensor:
        """The pool's answers, and then the reference's labels."""
        y = np.full(len(self.rows), UNLABELLED)
        answered = np.flatnonzero(np.isin(self.rows, list(answers)))
        y[answered] = [answers[row] for row in self.rows[answered].tolist()]
        return torch.cat([torch.from_numpy(y).to(self.labels), self.labels])
