"""A signal says something for each class of each input. The belief is a softmax over their weighted sum.

Rows are the pool's, and then the reference's.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from sorespot.core.model.head import Head

LEAST_LOG = -12.0
_FEWEST_TELLING_OUTPUTS = 6


def has_telling_outputs(head: Head) -> bool:
    """Whether they can stand in for an embedding. A few say nothing of an input but how sure the model is."""
    return head.failure_modes >= _FEWEST_TELLING_OUTPUTS


def log_probabilities(head: Head, logits: Tensor) -> Tensor:
    return head.probabilities(logits).log().clamp_min(LEAST_LOG)


def label_targets(head: Head, y: Tensor) -> Tensor:
    """Each label as probabilities. A row whose label is negative, such as `_other`, is all zeros."""
    return head.certainty(y.clamp_min(0)).masked_fill((y < 0)[:, None], 0)


@dataclass(frozen=True, kw_only=True)
class Signals(ABC):
    """Signals that are worked out together, and that labels may change."""

    head: Head
    log_p: Tensor
    """The model's own."""
    pool_size: int
    reference_weighs: bool = True
    """Whether the reference's rows can show how far to trust each signal."""

    NAMES: ClassVar[Sequence[str]]
    PRIOR_ROWS: ClassVar[int]
    """The labels that the tuned weights are worth."""

    @abstractmethod
    def given(self, y: Tensor) -> list[Tensor]:
        """In the order of `NAMES`, each (rows, classes). `y` is negative where the class is not known."""

    @abstractmethod
    def tuned_weights(self, y: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class PartialSignal:
    """A signal that costs a further pass, and that only some rows get. It is zero for the others."""

    name: str
    places: Tensor
    values: Tensor
    """(places, classes)"""
    weight: float

    def table(self, like: Tensor) -> Tensor:
        return torch.zeros_like(like).index_copy(0, self.places.to(like.device), self.values.to(like))


def sensitivity_signal(head: Head, places: Tensor, log_p: Tensor, moved: Tensor, weight: float) -> PartialSignal:
    """NSS's idea: how far an input's neurons `moved` under a harmless change speaks against the model's answer."""
    size = (moved + 1e-3 * moved.mean() + 1e-12).log()
    spread, centre = torch.std_mean(size, correction=0)
    against = (centre - size) / spread.clamp_min(1e-3)
    return PartialSignal(
        "neuron sensitivity", places, against[:, None].to(log_p) * head.certainty(head.decide(log_p)), weight
    )
