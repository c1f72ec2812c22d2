"""What the commands ask of a detector, and the pass of a runnable one over photos."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from sorespot.core import store
from sorespot.core.data import Source
from sorespot.core.data.workers import ahead
from sorespot.core.errors import UnsupportedError
from sorespot.core.passes import ChunkRunner, joined
from sorespot.core.predictor import THRESHOLD_IN_USE, Predictor
from sorespot.core.store import Records
from sorespot.core.task import any_task_named
from sorespot.tasks.detection.boxes import Boxes, Layout
from sorespot.tasks.detection.card import DetectorCard
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.measures.matching import USUAL_THRESHOLD
from sorespot.tasks.whole_photos.networks import in_channel_order

LEAST_SCORE = 0.001
MOST_BOXES = 100
"""Of one photo, as for COCO. One that is full of sure boxes keeps twice as many as are sure."""
_LARGE_WEIGHTS = 20_000_000
_USUAL_BATCH = 8
"""On a GPU. A CPU gains nothing from a batch."""
_TRIAL_SIDE = 320
_LONGEST_SIDE = 1600  # that a model without a size of its own is sure to get
NO_OUTPUT = "the model's outputs are not numbers."


@dataclass(frozen=True)
class Origin:
    card: DetectorCard
    name: str
    path: Path | None
    device: str
    batch_size: int | None = None


class Detector(Predictor):
    """Its boxes have the model's own numbers for their classes."""

    card: DetectorCard
    weights_fingerprint: str
    weight_count = 0
    code_key = ""
    """Of what else decides its answers, for the cache."""
    usual_layout: Layout | None = None
    """None where the format leaves no doubt."""
    numbers_are_positions = True
    """Otherwise they are most likely the ids of the data that it was trained on."""

    def __init__(self, origin: Origin) -> None:
        self.card = origin.card
        self.name = origin.name
        self.device = torch.device(origin.device)
        self.task = any_task_named(origin.card.task)
        self.threshold_origin = "the card's"
        self.read: dict[str, Any] = {}
        """How the labels showed that its numbers are to be read."""
        self.earlier: Mapping[str, Any] | None = None
        """The same of an earlier model, which it is held to."""
        self._path = origin.path
        self._batch_size = origin.batch_size or (1 if self.device.type == "cpu" else _USUAL_BATCH)

    @property
    def path(self) -> Path | None:
        return self._path

    @property
    def is_large(self) -> bool:
        return self.weight_count > _LARGE_WEIGHTS

    @property
    def is_cacheable(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._batch_size

    def halve_batch_size(self) -> None:
        self._batch_size //= 2

    @property
    def threshold(self) -> float | None:
        return self.card.threshold

    def adopt_threshold(self, threshold: float, origin: str = "as the card has none") -> None:
        self.card = self.card.amended({"threshold": threshold})
        self.threshold_origin = origin

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"boxes_read": self.read}

    def read_as(self, reading: Mapping[str, Any]) -> None:
        super().read_as({THRESHOLD_IN_USE: reading.get("threshold"), **reading})
        self.earlier = reading.get("boxes_read")

    @property
    def behaviour(self) -> str:
        return store.fingerprint(self.fingerprint, self.code_key, str(self.device))

    @property
    def names(self) -> Sequence[str] | None:
        return self.card.classes

    @property
    def fingerprint(self) -> str:
        """Run folders store it, so it must not change between releases."""
        keys = {"classes", "keep", "nms_iou", "boxes", "image"}
        settings = self.card.model_dump(include=keys, exclude_defaults=True)
        return store.fingerprint(self.weights_fingerprint, sorted(settings.items()))

    def amended(self, keys: Mapping[str, Any]) -> Self:
        twin = copy.copy(self)
        twin.card = self.card.amended(keys)
        twin.read = {}
        return twin

    def runnable(self, purpose: str) -> "Runnable":
        if not isinstance(self, Runnable):
            raise UnsupportedError(f"{self.name}: {purpose} runs the model, but only its predictions are known.")
        return self

    def require_running(self, purpose: str) -> None:
        self.runnable(purpose)

    def mentions(self, photos: Photos) -> np.ndarray:
        """For each photo, whether the model is known to have seen it."""
        return np.ones(len(photos), bool)

    @abstractmethod
    def found_on(self, runner: ChunkRunner[Any], photos: Photos, rows: np.ndarray) -> tuple[Boxes, np.ndarray]:
        """Its boxes, `ordered`, and those of the rows that it answered."""


def most_boxes(scores: np.ndarray) -> int:
    return max(MOST_BOXES, 2 * int((scores >= USUAL_THRESHOLD).sum()))


class Runnable(Detector):
    prepares_its_input = False
    """Whether its own code scales and normalises a photo."""

    @property
    def side(self) -> int:
        """It sees no more in a picture whose sides are longer."""
        return max(self.card.image.size) if self.card.image.size else _LONGEST_SIDE

    def other_arguments(self) -> list[dict[str, Any]]:
        """Those of its card that may suit it better, and need no new loading."""
        return []

    @abstractmethod
    def _detect(self, pictures: Sequence[Image.Image]) -> Sequence[Boxes | None]:
        """In each picture's pixels. None where its outputs are not numbers."""

    def detect_all(self, pictures: Sequence[Image.Image]) -> Iterator[Boxes | None]:
        for start in range(0, len(pictures), self.batch_size):
            batch = [in_channel_order(one, self.card.image) for one in pictures[start : start + self.batch_size]]
            for picture, found in zip(batch, self._detect(batch)):
                yield None if found is None else _usable(found, picture.size)

    def try_out(self) -> None:
        """Run the network once, so that a device which cannot is found before any photo is read."""
        pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
        self._run_on(Image.fromarray(pixels).resize((_TRIAL_SIDE, _TRIAL_SIDE), Image.Resampling.NEAREST))

    def _run_on(self, picture: Image.Image) -> None:
        self.detect(picture)

    def detect(self, picture: Image.Image) -> Boxes:
        return next(self.detect_all([picture])) or Boxes.joined([])

    def found_on(self, runner: ChunkRunner[Any], photos: Photos, rows: np.ndarray) -> tuple[Boxes, np.ndarray]:
        rows = np.intersect1d(rows, photos.readable)
        chunks = runner.chunks(
            photos, _boxes_of, "detecting", rows, runner.chunk_size(rows), runner.cache_key([photos])
        )
        records = joined(list(chunks))
        if not len(photos.readable):
            raise photos.nothing_readable()
        answered = records.pop("row")
        return Boxes(**records), answered


def _usable(found: Boxes, size: tuple[int, int]) -> Boxes:
    found = found[np.isfinite(found.xywh).all(1) & (found.score >= LEAST_SCORE)].clipped(size)
    return found[found.area > 0].ordered()[: most_boxes(found.score)]


def _boxes_of(detector: Runnable, photos: Source, rows: np.ndarray) -> Records:
    """The next photos are decoded while the model runs."""
    assert isinstance(photos, Photos)
    read = zip(rows.tolist(), ahead(partial(photos.picture, side=detector.side), rows.tolist()))
    pictures = ((row, picture) for row, picture in read if picture)
    answered = []
    found = []
    while batch := dict(islice(pictures, detector.batch_size)):
        for (row, picture), boxes in zip(batch.items(), detector.detect_all(list(batch.values()))):
            if boxes is None:
                photos.skipped[row] = NO_OUTPUT
                continue
            answered.append(row)
            found.append(replace(boxes, photo=boxes.photo + row).moved(photos.sizes[row] / picture.size))
    return {"row": np.array(answered, int), **asdict(Boxes.joined(found))}
