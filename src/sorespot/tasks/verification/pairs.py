"""A trial as one input: (batch, 2, ...). The first of the two may be changed, and it is held against the second."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sorespot.core.medium import Fitted, Medium, Preview, Property
from sorespot.core.medium.conditions import Condition


def paired(changed: Tensor, against: Tensor) -> Tensor:
    return torch.stack([changed, against], 1)


class Pairs(Medium):
    """What is asked of one file, such as its bytes or its properties, is answered for the first."""

    def __init__(self, half: Medium) -> None:
        self.half = half
        self.shape = (2, *half.shape)
        self.changes = half.changes
        self.name = half.name
        self.suffixes = half.suffixes
        self.test_suffix = half.test_suffix
        self.has_snr = half.has_snr
        self.levels = half.levels
        self.low = half.low
        self.high = half.high
        self.shape_keys = half.shape_keys
        self.page_values = half.page_values

    def decode(self, file: Path | bytes, fitted: bool = False) -> Fitted:
        raise TypeError("a file holds one half of a trial")

    def from_array(self, rows: np.ndarray, fitted: bool = False) -> Fitted:
        raise TypeError("a row holds one half of a trial")

    def normalise(self, x: Tensor) -> Tensor:
        return self.half.normalise(x[:, 0])

    def transform(self, x: Tensor, amounts: Mapping[str, Tensor], draws: Tensor) -> Tensor:
        return paired(self.half.transform(x[:, 0], amounts, draws), x[:, 1])

    def support(self, x: Tensor) -> Tensor:
        return paired(inside := self.half.support(x[:, 0]), torch.zeros_like(inside))

    def sketch(self, x: Tensor) -> Tensor:
        return torch.cat([self.half.sketch(half) for half in x.unbind(1)], 1)

    def measured(self, x: Tensor, lengths: np.ndarray, sizes: np.ndarray | None) -> dict[Property, Tensor]:
        return self.half.measured(x[:, 0], lengths, sizes)

    def export(self, x: Tensor) -> np.ndarray:
        return self.half.export(x[:, 0])

    def encode(self, x: Tensor, length: int | None = None) -> bytes:
        return self.half.encode(x[0], length)

    def as_saved(self, x: Tensor, length: int) -> Tensor:
        return torch.stack([self.half.as_saved(x[0], length), x[1].cpu()])

    def preview(self, x: Tensor, length: int | None = None) -> Preview:
        return self.half.preview(self.half.side_by_side(x[1], x[0]))

    def conditions(self) -> list[Condition]:
        return self.half.conditions()

    def backdoors(self, search: Any, hints: Sequence[Tensor], effort: float) -> None:
        return None

    def plain_view(self, x: Tensor) -> Tensor:
        return self.half.plain_view(x[:, 0])

    def difference(self, before: Tensor, after: Tensor) -> Tensor:
        return torch.stack([self.half.difference(before[0], after[0]), before[1]])

    def probes(self, count: int) -> Tensor:
        return paired(x := self.half.probes(count), x.flip(-1))
