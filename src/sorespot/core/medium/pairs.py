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

    def __init__(self, single: Medium) -> None:
        self._single, self.shape, self.changes = single, (2, *single.shape), single.changes
        self.name, self.suffixes, self.test_suffix = single.name, single.suffixes, single.test_suffix
        self.has_snr, self.levels, self.low, self.high = single.has_snr, single.levels, single.low, single.high
        self.shape_keys, self.page_values = single.shape_keys, single.page_values

    @property
    def single(self) -> Medium:
        return self._single

    def changeable(self, x: Tensor) -> Tensor:
        return x[:, 0]

    def decode(self, file: Path | bytes, fitted: bool = False) -> Fitted:
        raise TypeError("a file holds one half of a trial")

    def from_array(self, rows: np.ndarray, fitted: bool = False) -> Fitted:
        raise TypeError("a row holds one half of a trial")

    def normalise(self, x: Tensor) -> Tensor:
        return self.single.normalise(x[:, 0])

    def transform(self, x: Tensor, amounts: Mapping[str, Tensor], dice: Tensor) -> Tensor:
        return paired(self.single.transform(x[:, 0], amounts, dice), x[:, 1])

    def support(self, x: Tensor) -> Tensor:
        return paired(inside := self.single.support(x[:, 0]), torch.zeros_like(inside))

    def sketch(self, x: Tensor) -> Tensor:
        return torch.cat([self.single.sketch(half) for half in x.unbind(1)], 1)

    def measured(self, x: Tensor, lengths: np.ndarray, files: Sequence[Path | None]) -> dict[Property, Tensor]:
        return self.single.measured(x[:, 0], lengths, files)

    def export(self, x: Tensor) -> np.ndarray:
        return self.single.export(x[:, 0])

    def encode(self, x: Tensor, length: int | None = None) -> bytes:
        return self.single.encode(x[0], length)

    def as_saved(self, x: Tensor, length: int) -> Tensor:
        return torch.stack([self.single.as_saved(x[0], length), x[1].cpu()])

    def preview(self, x: Tensor, length: int | None = None) -> Preview:
        return self.single.preview(self.single.side_by_side(x[1], x[0]))

    def conditions(self) -> list[Condition]:
        return self.single.conditions()

    def backdoors(self, hunt: Any, hints: Sequence[Tensor], effort: float) -> None:
        return None

    def plain_view(self, x: Tensor) -> Tensor:
        return self.single.plain_view(x[:, 0])

    def difference(self, before: Tensor, after: Tensor) -> Tensor:
        return torch.stack([self.single.difference(before[0], after[0]), before[1]])

    def probes(self, count: int) -> Tensor:
        return paired(x := self.single.probes(count), x.flip(-1))
