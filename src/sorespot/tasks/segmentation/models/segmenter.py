"""What the commands ask of a segmenter."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sorespot.core import store
from sorespot.core.data.classes import Classes
from sorespot.core.errors import InputError, UnsupportedError, first_few
from sorespot.core.model import Subject
from sorespot.core.model.recorded import blind_viewer
from sorespot.core.predictor import Predictor
from sorespot.core.task import any_task_named
from sorespot.tasks.segmentation.card import SegmenterCard
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.segmentation.data.masks import IGNORED, MOST_CLASSES, TWO_CLASSES, Coding

_LARGE_WEIGHTS = 10_000_000
_GRID_SIDE = 512
LONGEST_SIDE = 2048
"""That a model without a size of its own is given."""
NO_OUTPUT = "the model's outputs are not numbers."


def grid_size(size: Sequence[int], side: int = _GRID_SIDE) -> tuple[int, int]:
    """The width and height at which a picture's edges, regions and probabilities are looked at."""
    shrinking = min(1, side / max(size))
    return max(1, round(size[0] * shrinking)), max(1, round(size[1] * shrinking))


@dataclass(frozen=True)
class Answer:
    mask: np.ndarray
    """(height, width), at the picture's own size."""
    probabilities: Tensor | None
    """(classes, height, width), at `grid_size`. None where the model gives only its mask."""

    def reordered(self, order: np.ndarray) -> "Answer":
        """Each class goes to its place in `order`."""
        if (order == np.arange(len(order))).all():
            return self
        lookup = np.full(IGNORED + 1, IGNORED, np.uint8)
        lookup[: len(order)] = order
        return Answer(lookup[self.mask], None if self.probabilities is None else self.probabilities[order.argsort()])


@dataclass(frozen=True)
class Origin:
    card: SegmenterCard
    name: str
    path: Path | None
    device: str


class Segmenter(Predictor):
    card: SegmenterCard
    names: tuple[str, ...]
    weights_fingerprint: str
    weight_count = 0
    code_key = ""
    """Of what else decides its answers, for the cache."""

    def __init__(self, origin: Origin) -> None:
        self.card = origin.card
        self.name = origin.name
        self.device = torch.device(origin.device)
        self.task = any_task_named(origin.card.task)
        self._path = origin.path

    def name_classes(self, count: int) -> None:
        """By the card, or else by their numbers."""
        if count > MOST_CLASSES:
            raise InputError(f"{self.name}: has {count:,} classes, and at most {MOST_CLASSES} can be tested.")
        stated = self.card.classes
        if stated and len(stated) == 1 and count == 2:
            stated = (TWO_CLASSES[0], *stated)
        if stated and len(stated) != count:
            raise InputError(f"{self.name}: gives {count} classes, and its card names {len(stated)}. Name each one.")
        self.names = stated or (TWO_CLASSES if count == 2 else tuple(map(str, range(count))))

    @property
    def coding(self) -> Coding:
        return Coding(self.names, self.card.ignore, self.card.reduce_labels)

    def order_among(self, names: Sequence[str]) -> np.ndarray:
        """For each of its classes, the position among another model's."""
        found = [Classes(names).find(name) for name in self.names]
        if len(found) != len(names) or set(found) != set(range(len(names))):
            raise InputError(
                f"the two models' classes differ: {first_few(names, 5)}, and {first_few(self.names, 5)}. "
                "Name the same classes in both cards, in any order."
            )
        return np.array(found)

    @property
    def path(self) -> Path | None:
        return self._path

    @property
    def fingerprint(self) -> str:
        """Run folders store it, so it must not change between releases."""
        settings = self.card.model_dump(include={"classes", "output", "threshold", "image"}, exclude_defaults=True)
        return store.fingerprint(self.weights_fingerprint, sorted(settings.items()))

    @property
    def behaviour(self) -> str:
        return store.fingerprint(self.fingerprint, self.code_key, str(self.device))

    @property
    def is_cacheable(self) -> bool:
        return True

    @property
    def is_large(self) -> bool:
        return self.weight_count > _LARGE_WEIGHTS

    @property
    def batch_size(self) -> int:
        """One picture's scores are already many."""
        return 1

    def halve_batch_size(self) -> None:
        raise NotImplementedError

    @property
    def threshold(self) -> None:
        """The card's is part of the model, and no data settles it."""
        return None

    def adopt_threshold(self, threshold: float) -> None:
        raise NotImplementedError

    def amended(self, keys: Mapping[str, Any]) -> Self:
        twin = copy.copy(self)
        twin.card = self.card.amended(keys)
        return twin

    def runnable(self, purpose: str) -> "Runnable":
        if not isinstance(self, Runnable):
            raise UnsupportedError(f"{self.name}: {purpose} runs the model, but only its masks are known.")
        return self

    def require_running(self, purpose: str) -> None:
        self.runnable(purpose)

    def viewer(self) -> Subject:
        """What `drift` looks through."""
        return blind_viewer(str(self.device))

    @abstractmethod
    def answer(self, pictures: Pictures, row: int, size: Sequence[int] | None) -> Answer | None:
        """At that width and height, if known. Where it has none, `pictures.skipped` says why."""


class Runnable(Segmenter):
    @property
    def side(self) -> int:
        """It sees no more in a picture whose sides are longer."""
        return max(self.card.image.size) if self.card.image.size else LONGEST_SIDE

    @abstractmethod
    def segment(self, picture: Image.Image, size: Sequence[int] | None = None) -> Answer | None:
        """At that width and height, or else at the picture's. None where its outputs are not numbers."""

    def answer(self, pictures: Pictures, row: int, size: Sequence[int] | None) -> Answer | None:
        if not (picture := pictures.picture(row, self.side)):
            return None
        if not (answer := self.segment(picture, size)):
            pictures.skipped[row] = NO_OUTPUT
        return answer
