"""Layers of neurons, and edits to them."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from torch import Tensor

Kind = Literal["activation", "pool", "norm", "recurrent", "weights", "embedding"]


@dataclass(frozen=True)
class Layer:
    """One call of one operation. Its values are always handed out as (batch, channels, *positions)."""

    name: str
    kind: Kind
    call: int
    """Its place among the watched operations of a forward pass."""
    shape: tuple[int, ...]
    """(channels, *positions)"""
    batch_axis: int = 0
    channel_axis: int = 1

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def positions(self) -> int:
        return prod(self.shape[1:])

    def canonical(self, values: Tensor) -> Tensor:
        return values.movedim((self.batch_axis, self.channel_axis), (0, 1))

    def native(self, values: Tensor) -> Tensor:
        return values.movedim((0, 1), (self.batch_axis, self.channel_axis))


@dataclass(frozen=True)
class Edit:
    """The layer's values become `values * keep + add`. Both have the batch as their first axis."""

    layer: Layer
    add: Tensor
    keep: Tensor | None = None

    def __getitem__(self, rows: slice | Tensor) -> "Edit":
        return Edit(self.layer, self.add[rows], None if self.keep is None else self.keep[rows])


def override(layer: Layer, values: Tensor, channels: Tensor | None = None) -> Edit:
    """Give the layer `values`, everywhere or in the channels marked in a (batch, channels) mask."""
    if channels is None:
        return Edit(layer, values, values.new_zeros(len(values), *[1] * len(layer.shape)))
    mask = channels.to(values).view(*channels.shape, *[1] * (len(layer.shape) - 1))
    return Edit(layer, values * mask, 1 - mask)


def channel_means(values: Tensor) -> Tensor:
    return values.mean(tuple(range(2, values.ndim))) if values.ndim > 2 else values


def channel_sums(values: Tensor) -> Tensor:
    return values.sum(tuple(range(2, values.ndim))) if values.ndim > 2 else values
