"""What the core and the features may ask of an input. Each kind answers in its own folder of `sorespot.media`."""

import base64
import io
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sorespot.core.card import AudioCard, Card, ImageCard
from sorespot.core.medium.changes import Change
from sorespot.core.medium.copies import CopyFinder

if TYPE_CHECKING:
    from sorespot.core.medium.conditions import Condition
    from sorespot.core.search.trigger_search import Rounds, TriggerSearch

NO_SIGNAL = "holds nothing to judge"


@dataclass(frozen=True)
class Fitted:
    """Inputs in the model's shape and units."""

    x: Tensor
    lengths: np.ndarray
    """Each input's extent along the last axis before it was padded or cut."""
    sizes: np.ndarray | None = None
    """(inputs, 2): each picture's width and height in its file, or 0 where it had none."""


@dataclass(frozen=True)
class Preview:
    """An input for a web page, as data URIs."""

    picture: str
    sound: str | None = None


@dataclass(frozen=True)
class Property:
    name: str
    low: str
    """The word for inputs that have little of it."""
    high: str
    unit: str = ""


class Medium(ABC):
    name: str
    spec: ImageCard | AudioCard
    suffixes: frozenset[str]
    test_suffix: str
    has_snr = False
    levels: int
    """Grid steps in one input unit."""
    low: float
    high: float
    shape: tuple[int, ...]
    changes: Mapping[str, Change]
    copies: CopyFinder
    shape_keys: frozenset[str]
    """Those of its table in a card that give an input's shape."""
    blind_spots: ClassVar[Sequence[str]]
    """The triggers that its search for backdoors cannot see."""
    views: ClassVar[Mapping[str, Callable[[Tensor], Tensor]]] = {}
    """Fixed mutations that seldom change what an input shows, the most telling first."""
    encoders: ClassVar[Mapping[str, str]] = {}
    """Those that `--encoder auto` stands for, each with its size and its licence."""
    neurons_miss_triggers = False
    """Whether pooled neurons lose what the plain view shows of a trigger."""
    page_values = 2**62
    """How many of its inputs' values a labelling page may hold, where previews are not scaled down."""

    @classmethod
    def as_file(cls, value: Any) -> bytes | None:
        """A lossless file, if the value is one of its inputs as another library holds it."""
        return None

    @classmethod
    def recognised(cls, examples: Sequence[Any]) -> list[Any]:
        """The shape or header of each of these arrays and files that could be one of its inputs."""
        return []

    @classmethod
    def suggested_keys(
        cls, found: Sequence[Any], stated: Mapping[str, Any], mixed: bool, embeds: bool
    ) -> dict[str, Any]:
        """Card keys, from what was `recognised`."""
        return {}

    @abstractmethod
    def conditions(self) -> "list[Condition]": ...

    @abstractmethod
    def backdoors(self, search: "TriggerSearch", hints: Sequence[Tensor], effort: float) -> "Rounds | None":
        """Candidates, or None where no search can be made. `hints` are mappings that the training rows suggest."""

    @abstractmethod
    def plain_view(self, x: Tensor) -> Tensor:
        """(inputs, a few hundred numbers) that a classifier can learn from without a network."""

    @abstractmethod
    def decode(self, file: Path | bytes, fitted: bool = False) -> Fitted:
        """One file as a batch of one. A file that is already `fitted` is not resized or inverted again."""

    @abstractmethod
    def from_array(self, rows: np.ndarray, fitted: bool = False) -> Fitted: ...

    @abstractmethod
    def normalise(self, x: Tensor) -> Tensor:
        """From input units to what the network itself takes."""

    @abstractmethod
    def transform(self, x: Tensor, amounts: Mapping[str, Tensor], draws: Tensor) -> Tensor:
        """Apply the named changes together. Each amount is (inputs, axes)."""

    @abstractmethod
    def support(self, x: Tensor) -> Tensor:
        """1 where `x` may be changed and 0 in its padding, in a shape that broadcasts to it."""

    @abstractmethod
    def sketch(self, x: Tensor) -> Tensor:
        """(inputs, a few numbers), which point the same way for near-duplicates."""

    @abstractmethod
    def measured(self, x: Tensor, lengths: np.ndarray, sizes: np.ndarray | None) -> dict[Property, Tensor]:
        """The same properties for any batch, with a value for each input."""

    def casts(self, x: Tensor) -> dict[Property, Tensor]:
        """Further properties, which tell how an input was captured whatever it shows."""
        return {}

    @property
    def phrases(self) -> Mapping[str, Sequence[str]]:
        """What some of its inputs may have in common, each with other wordings. For an encoder that reads texts."""
        return {}

    def made_plain(self, preview: Preview) -> Preview:
        """For a person who must label it, as a quiet clip is made louder."""
        return preview

    @property
    def artefacts(self) -> Collection[str]:
        """The phrases, and the words of properties, that name something done to an input, and not what it shows."""
        return ()

    @property
    def properties(self) -> list[Property]:
        return list(self.measured(self.probes(1), np.ones(1), None))

    @abstractmethod
    def export(self, x: Tensor) -> np.ndarray:
        """A batch as training code expects it."""

    @abstractmethod
    def encode(self, x: Tensor, length: int | None = None) -> bytes:
        """One input as a lossless file."""

    @abstractmethod
    def preview(self, x: Tensor, length: int | None = None) -> Preview: ...

    def thumbnail(self, x: Tensor, length: int | None, side: int) -> Preview:
        """A preview in few bytes, where thousands are kept."""
        return self.preview(x, length)

    def highlighted(self, x: Tensor, heat: Tensor, length: int) -> Preview | None:
        """With what a layer's positions stand for brought out by their `heat`, from 0 to 1. None if that is unclear."""
        return None

    @abstractmethod
    def difference(self, before: Tensor, after: Tensor) -> Tensor:
        """The change, amplified into an input that can be previewed."""

    def side_by_side(self, first: Tensor, second: Tensor) -> Tensor:
        """Two inputs as one that can be previewed."""
        return torch.cat([first, first.new_full((*first.shape[:-1], -(-first.shape[-1] // 16)), self.high), second], -1)

    def as_saved(self, x: Tensor, length: int) -> Tensor:
        """One input after a round trip through its file."""
        return self.decode(self.encode(x, length), fitted=True).x[0]

    def taken_from(self, other: "Medium", x: Tensor, lengths: np.ndarray) -> Tensor:
        """Inputs in another model's shape, in this one's. Nothing is cropped again."""
        files = map(other.encode, x, lengths.tolist())
        return torch.cat([self.decode(file, fitted=True).x for file in files])

    def suited_to(self, examples: Iterable[Path | bytes | np.ndarray], name: str) -> "Medium":
        """The medium for the data called `name`, given a few of its inputs. It warns of what they leave in doubt."""
        return self

    def without_signal(self, x: Tensor) -> dict[int, str]:
        """The places of the inputs that are empty, each with a reason that holds NO_SIGNAL."""
        return {}

    def as_in_format_1(self) -> "Medium":
        """Fits inputs as they were for the marks in files of format 1. It is `self` where that is no different."""
        return self

    def preview_file(self, file: Path, side: int) -> Preview | None:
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


@cache
def all_media() -> list[type[Medium]]:
    return [pkgutil.resolve_name(path) for path in pkgutil.resolve_name("sorespot.media:MEDIA").values()]


@cache
def all_suffixes() -> frozenset[str]:
    return frozenset().union(*(medium.suffixes for medium in all_media()))


def medium_of(card: Card) -> Medium:
    kind: Callable[[Any, Card], Medium] = next(medium for medium in all_media() if getattr(card, medium.name))
    return kind(card.inputs, card)


def clip_lengths(x: Tensor) -> Tensor:
    """(inputs, 1): where the trailing digital silence, which is taken as padding, begins."""
    positions = torch.arange(1, x.shape[1] + 1, device=x.device, dtype=torch.int32)
    return ((x != 0) * positions).amax(1, keepdim=True)


def encoded(image: Image.Image, kind: str) -> bytes:
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def picture_uri(image: Image.Image, side: int = 224) -> str:
    image.thumbnail((side, side))
    image.info.pop("comment", None)  # Pillow would write a JPEG's own into its copy
    kind = "png" if max(image.size) <= 64 else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(encoded(image, kind)).decode()}"
