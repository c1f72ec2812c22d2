"""A trial as one input: (batch, 2, ...). The first of the two may be changed, and it is held against the second."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sorespot.core.media.medium import Fitted, Medium, Preview
from sorespot.core.media.properties import Property


def paired(changed: Tensor, against: Tensor) -> Tensor:
    return torch.stack([changed, against], 1)


class Pairs(Medium):
    """What is asked of one file, such as its bytes or its properties, is answered for the first."""

    def __init__(self, single: Medium) -> None:
        self._single, self.shape, self.changes = single, (2, *single.shape), single.changes
        self.name, self.suffixes, self.test_suffix = single.name, single.suffixes, single.test_suffix
        self.has_snr, self.levels, self.low, self.high = single.has_snr, single.levels, single.low, single.high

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
        """Pictures side by side, or clips in turn with a pause between."""
        side = x.shape[-1]
        if self.has_snr:
            changed, against = (half[: int(self.single.support(half[None]).sum())] for half in x)
            return self.single.preview(torch.cat([against, x.new_zeros(side // 4), changed]))
        return self.single.preview(torch.cat([x[1], x.new_ones(*x.shape[1:-1], -(-side // 16)), x[0]], -1))

    def difference(self, before: Tensor, after: Tensor) -> Tensor:
        return torch.stack([self.single.difference(before[0], after[0]), before[1]])

    def probes(self, count: int) -> Tensor:
        return paired(x := self.single.probes(count), x.flip(-1))
