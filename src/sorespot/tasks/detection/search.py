"""The search for a mild change under which a detector loses an object that it had found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sorespot.core.card import Span
from sorespot.tasks.detection.boxes import OBJECT, Boxes, overlaps
from sorespot.tasks.detection.changes import Seed
from sorespot.tasks.whole_photos.changes import Amounts
from sorespot.tasks.whole_photos.search import NaturalSearch, Outcome

_LEAST_FALL = 0.1
"""Of an object's score. One that only flickers about the threshold is no finding."""
# The gap between these two keeps a box that only flickers about the least overlap from being a finding.
_FOUND_IOU = 0.5
_LOST_IOU = 0.4
_LEAST_INSIDE = 0.95  # of an object that must stay in the picture


def best_scores(truth: Boxes, found: Boxes, iou: float) -> np.ndarray:
    """For each labelled box of one photo: the highest score of a box of its class on it, or 0."""
    is_on = (overlaps(truth.xywh[:, None], found.xywh[None]) >= iou) & (truth.label[:, None] == found.label)
    return np.asarray(np.where(is_on, found.score, 0).max(1, initial=0))


@dataclass(frozen=True)
class Attempt(Outcome):
    truth: Boxes
    """All of the seed's labels, moved and clipped."""
    found: Boxes
    scores: np.ndarray


class Search(NaturalSearch[Attempt]):
    def __init__(
        self,
        seed: Seed,
        detect: Callable[[Image.Image], Boxes],
        threshold: float,
        spans: Mapping[str, Span],
        generator: np.random.Generator,
    ) -> None:
        super().__init__(seed, spans, generator)
        self.seed = seed
        self.detect = detect
        self.threshold = threshold
        self.found = self.detect(self.picture)
        self.before = best_scores(self.seed.truth, self.found, _FOUND_IOU)
        self.targets = (self.before >= self.threshold) & (self.seed.truth.kind == OBJECT)

    def _outcome(self, amounts: Amounts) -> Attempt:
        """Detect on the changed photo. An object is lost where its score falls below the threshold, and clearly so."""
        picture, moved = self.seed.changed(amounts, self._draws)
        truth = moved.clipped(picture.size)
        found = self.detect(picture)
        scores = best_scores(truth, found, _LOST_IOU)
        was_inside = self.seed.truth.clipped(picture.size).area / self.seed.truth.area
        is_fair = self.targets & (truth.area >= _LEAST_INSIDE * was_inside * moved.area)
        lost_below = np.minimum(self.threshold, np.maximum(self.before - _LEAST_FALL, self.before / 2))
        return Attempt(amounts, picture, np.where(is_fair, scores - lost_below, np.inf), truth, found, scores)
