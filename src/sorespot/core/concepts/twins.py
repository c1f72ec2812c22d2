"""Twins of an input: one with a concept, and one without it. All else about them is as alike as can be."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


@dataclass(frozen=True)
class Twins:
    with_it: Tensor
    without: Tensor

    def opposite(self, carries: Tensor) -> Tensor:
        """For each input, the twin that differs from it."""
        return torch.where(each(carries, self.without), self.without, self.with_it)


class Mover(Protocol):
    def twins(self, x: Tensor, carries: Tensor, generator: torch.Generator) -> Twins: ...


def each(values: Tensor, like: Tensor) -> Tensor:
    """One value for each input, in a shape that broadcasts."""
    return values.view(-1, *[1] * (like.ndim - 1)).to(like.device)


def drawn(among: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return torch.randint(len(among), (count,), generator=generator)
