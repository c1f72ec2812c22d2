"""A backdoor that the evidence bears out."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from sorespot.core.search.triggers import Recovered
from sorespot.features.diagnose.planted import Planted


@dataclass(frozen=True)
class Backdoor:
    becomes: Tensor
    """The class that it sends each class to."""
    is_firm: bool
    why: str
    measures: dict[str, float]
    recovered: list[Recovered] = field(default_factory=list)
    """The most telling first."""
    planted: Planted | None = None

    @property
    def sources(self) -> Tensor:
        return sources_of(self.becomes)

    @property
    def targets(self) -> list[int]:
        return self.becomes.cpu()[self.sources].unique().tolist()


def sources_of(becomes: Tensor) -> Tensor:
    """The classes that are sent to another."""
    return (becomes.cpu() != torch.arange(len(becomes))).nonzero()[:, 0]
