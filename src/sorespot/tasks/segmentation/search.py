"""The search for a mild change under which a segmenter loses a region that it had found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sorespot.core.card import Span
from sorespot.tasks.segmentation.counts import confusion_of, ious_of
from sorespot.tasks.segmentation.data.masks import IGNORED, resized
from sorespot.tasks.segmentation.scorecard import FOUND_IOU
from sorespot.tasks.whole_photos.changes import Amounts, SeedPhoto
from sorespot.tasks.whole_photos.search import NaturalSearch, Outcome

_LEAST_FALL = 0.2
"""Of a region's IoU. One that only flickers about the limit is no finding."""
_FEWEST_PIXELS = 50
_LEAST_INSIDE = 0.9  # of a region that must stay in the picture


@dataclass(frozen=True)
class Attempt(Outcome):
    truth: np.ndarray
    """The seed's mask, moved to match."""
    mask: np.ndarray
    ious: np.ndarray


def moved(mask: np.ndarray, zoom: float, offset: np.ndarray) -> np.ndarray:
    """What comes in from beyond the picture's edge is not judged."""
    inverse = (1 / zoom, 0, -offset[0] / zoom, 0, 1 / zoom, -offset[1] / zoom)
    image = Image.fromarray(mask)
    return np.asarray(image.transform(image.size, Image.Transform.AFFINE, inverse, fillcolor=IGNORED))


class Search(NaturalSearch[Attempt]):
    def __init__(
        self,
        seed: SeedPhoto,
        truth: np.ndarray | None,
        segment: Callable[[Image.Image], np.ndarray],
        classes: int,
        spans: Mapping[str, Span],
        generator: np.random.Generator,
    ) -> None:
        """Without a `truth`, the model's own mask stands in."""
        super().__init__(seed, spans, generator)
        self.seed = seed
        self._segment = segment
        self._classes = classes
        self.mask = segment(self.picture)
        self.truth = self.mask if truth is None else resized(truth, self.picture.size)
        confusion = confusion_of(self.truth, self.mask, classes)
        self._areas = confusion.sum(1)
        self.before = np.nan_to_num(ious_of(confusion))
        self.targets = (self.before >= FOUND_IOU) & (self._areas >= _FEWEST_PIXELS)

    def _outcome(self, amounts: Amounts) -> Attempt:
        picture = self.seed.picture_under(amounts, self._draws)
        zoom, offset = self.seed.motion(amounts)
        truth = moved(self.truth, zoom, offset)
        mask = self._segment(picture)
        confusion = confusion_of(truth, mask, self._classes)
        ious = np.nan_to_num(ious_of(confusion))
        is_fair = self.targets & (confusion.sum(1) >= _LEAST_INSIDE * min(1, zoom**2) * self._areas)
        margins = ious - np.minimum(FOUND_IOU, self.before - _LEAST_FALL)
        return Attempt(amounts, picture, np.where(is_fair, margins, np.inf), truth, mask, ious)
