"""What images and audio have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sorespot.core.media.changes import Change
from sorespot.core.media.properties import Property

NO_SIGNAL = "holds nothing to judge"


@dataclass(frozen=True)
class Fitted:
    """Inputs in the model's shape and units."""

    x: Tensor
    lengths: np.ndarray
    """Each input's extent along the last axis before it was padded or cut."""


@dataclass(frozen=True)
class Preview:
    """An input for a web page, as data URIs."""

    picture: str
    sound: str | None = None


class Medium(ABC):
    name: str
    suffixes: frozenset[str]
    test_suffix: str
    has_snr = False
    levels: int
    """Grid steps in one input unit."""
    low: float
    high: float
    shape: tuple[int, ...]
    changes: Mapping[str, Change]

    @abstractmethod
    def decode(self, file: Path | bytes, fitted: bool = False) -> Fitted:
        """One file as a batch of one. A file that is already `fitted` is not resized or inverted again."""

    @abstractmethod
    def from_array(self, rows: np.ndarray, fitted: bool = False) -> Fitted: ...

    @abstractmethod
    def normalise(self, x: Tensor) -> Tensor:
        """From input units to what the network itself takes."""

    @abstractmethod
    def transform(self, x: Tensor, amounts: Mapping[str, Tensor], dice: Tensor) -> Tensor:
        """Apply the named changes together. Each amount is (inputs, axes)."""

    @abstractmethod
    def support(self, x: Tensor) -> Tensor:
        """1 where `x` may be changed and 0 in its padding, in a shape that broadcasts to it."""

    @abstractmethod
    def sketch(self, x: Tensor) -> Tensor:
        """(inputs, a few numbers), which point the same way for near-duplicates."""

    @abstractmethod
    def measured(self, x: Tensor, lengths: np.ndarray, files: Sequence[Path | None]) -> dict[Property, Tensor]:
        """The same properties for any batch, with a value for each input."""

    @abstractmethod
    def export(self, x: Tensor) -> np.ndarray:
        """A batch as training code expects it."""

    @abstractmethod
    def encode(self, x: Tensor, length: int | None = None) -> bytes:
        """One input as a lossless file."""

    @abstractmethod
    def preview(self, x: Tensor, length: int | None = None) -> Preview: ...

    @abstractmethod
    def difference(self, before: Tensor, after: Tensor) -> Tensor:
        """The change, amplified into an input that can be previewed."""

    @property
    def single(self) -> "Medium":
        """That of one image or clip, where an input is a pair."""
        return self

    def changeable(self, x: Tensor) -> Tensor:
        """The part of each input that mutations and searches change, as inputs of `single`."""
        return x

    def as_saved(self, x: Tensor, length: int) -> Tensor:
        """One input after a round trip through its file."""
        return self.decode(self.encode(x, length), fitted=True).x[0]

    def suited_to(self, examples: Iterable[Path | bytes | np.ndarray], name: str) -> "Medium":
        """The medium for the data called `name`, given a few of its inputs. It warns of what they leave in doubt."""
        return self

    def without_signal(self, x: Tensor) -> dict[int, str]:
        """The places of the inputs that are empty, each with a reason that holds NO_SIGNAL."""
        return {}

    def as_in_format_1(self) -> "Medium":
        """Fits inputs as they were for the marks in files of format 1. It is `self` where that is no different."""
        return self

    def preview_file(self, file: Path) -> Preview | None:
        """The file itself, where a person would see more in it than in what the model is given."""
        return None

    def to_grid(self, x: Tensor) -> Tensor:
        """What is left of `x` after it is saved and read back."""
        return (x.clamp(self.low, self.high) * self.levels).round() / self.levels

    def probes(self, count: int) -> Tensor:
        """Fixed, varied inputs for finding out how a model is built."""
        generator = torch.Generator().manual_seed(0)
        values = torch.rand(count, *self.shape, generator=generator)
        strength = torch.linspace(1, 0.3, count).view(-1, *[1] * len(self.shape))
        return (self.low + values * (self.high - self.low)) * strength
