"""What the commands ask of a detector, and the pass of a runnable one over photos."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from sorespot.core import notices, store
from sorespot.core.data.listed import stamps
from sorespot.core.errors import UnsupportedError
from sorespot.tasks.detection.boxes import Boxes, Layout
from sorespot.tasks.detection.card import DetectorCard
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.measures.matching import USUAL_THRESHOLD

LEAST_SCORE = 0.001
MOST_BOXES = 100
"""Of one photo, as for COCO. One that is full of sure boxes keeps twice as many as are sure."""
_LARGE_WEIGHTS = 20_000_000
_PHOTOS_AT_ONCE = 16
_LONGEST_SIDE = 1600  # that a model without a size of its own is sure to get


@dataclass(frozen=True)
class Origin:
    card: DetectorCard
    name: str
    path: Path | None
    device: str


class Detector(ABC):
    """Its boxes have the model's own numbers for their classes."""

    weights_fingerprint: str
    weight_count = 0
    usual_layout: Layout | None = None
    """None where the format leaves no doubt."""
    numbers_are_positions = True
    """Otherwise they are most likely the ids of the data that it was trained on."""

    def __init__(self, origin: Origin) -> None:
        self.card, self.name, self.path, self.device = origin.card, origin.name, origin.path, origin.device

    @property
    def is_large(self) -> bool:
        return self.weight_count > _LARGE_WEIGHTS

    @property
    def names(self) -> Sequence[str] | None:
        return self.card.classes

    @property
    def fingerprint(self) -> str:
        """Run folders store it, so it must not change between releases."""
        settings = self.card.model_dump(include={"classes", "nms_iou", "boxes", "image"}, exclude_defaults=True)
        return store.fingerprint(self.weights_fingerprint, sorted(settings.items()))

    def amended(self, keys: Mapping[str, Any]) -> Self:
        twin = copy.copy(self)
        twin.card = self.card.amended(keys)
        return twin

    def runnable(self, purpose: str) -> "Runnable":
        if not isinstance(self, Runnable):
            raise UnsupportedError(f"{self.name}: {purpose} runs the model, but only its predictions are known.")
        return self

    @abstractmethod
    def boxes_on(self, photos: Photos, rows: np.ndarray) -> Boxes:
        """`ordered`. A photo that cannot be read has none."""


def most_boxes(scores: np.ndarray) -> int:
    return max(MOST_BOXES, 2 * int((scores >= USUAL_THRESHOLD).sum()))


class Runnable(Detector):
    prepares_its_input = False
    """Whether its own code scales and normalises a photo."""
    is_cached = False
    """Only where its files alone decide its answers."""

    @property
    def side(self) -> int:
        """It sees no more in a picture whose sides are longer."""
        return max(self.card.image.size) if self.card.image.size else _LONGEST_SIDE

    @abstractmethod
    def _detect(self, picture: Image.Image) -> Boxes:
        """In the picture's pixels."""

    def detect(self, picture: Image.Image) -> Boxes:
        if self.card.image.channel_order == "bgr":
            picture = Image.merge("RGB", picture.split()[::-1])
        found = self._detect(picture)
        found = found[np.isfinite(found.xywh).all(1) & (found.score >= LEAST_SCORE)].clipped(picture.size)
        return found[found.area > 0].ordered()[: most_boxes(found.score)]

    def _pass(self, photos: Photos, rows: np.ndarray) -> Boxes:
        found = []
        for row in rows.tolist():
            if picture := photos.picture(row, self.side):
                boxes = self.detect(picture).moved(photos.sizes[row] / picture.size)
                found.append(replace(boxes, photo=boxes.photo + row))
        return Boxes.joined(found)

    def boxes_on(self, photos: Photos, rows: np.ndarray) -> Boxes:
        rows, parts = np.intersect1d(rows, photos.readable), []
        for part in notices.track(np.split(rows, range(_PHOTOS_AT_ONCE, len(rows), _PHOTOS_AT_ONCE)), "detecting"):
            files = list(map(photos.source.file, part.tolist()))
            key = store.fingerprint("boxes", self.fingerprint, self.device, part, files, stamps(files))
            if self.is_cached and (kept := store.recall(key)):
                parts.append(Boxes(**kept))
                continue
            parts.append(self._pass(photos, part))
            if self.is_cached and not photos.source.skipped.keys() & part.tolist():
                store.remember(key, asdict(parts[-1]))
        if not len(photos.readable):
            raise photos.source.nothing_readable()
        return Boxes.joined(parts)
