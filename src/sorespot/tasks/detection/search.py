"""The search for a mild change under which a detector loses an object that it had found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sorespot.core.card import Span
from sorespot.core.medium.changes import DICE
from sorespot.tasks.detection.boxes import OBJECT, Boxes, overlaps
from sorespot.tasks.detection.changes import Amounts, Seed

_LEAST_FALL = 0.1
"""Of an object's score. One that only flickers about the threshold is no finding."""
_FOUND_IOU, _LOST_IOU = 0.5, 0.4  # nor is a box that only flickers about the least overlap
_LEAST_INSIDE = 0.95  # of an object that must stay in the picture
_MOST_CHANGES = 3
_MILDER = (0.0, 0.5)  # the shares of each change that are tried once an object is lost


def best_scores(truth: Boxes, found: Boxes, iou: float) -> np.ndarray:
    """For each labelled box of one photo: the highest score of a box of its class on it, or 0."""
    is_on = (overlaps(truth.xywh[:, None], found.xywh[None]) >= iou) & (truth.label[:, None] == found.label)
    return np.asarray((is_on * found.score).max(1, initial=0))


@dataclass(frozen=True)
class Attempt:
    amounts: Amounts
    picture: Image.Image
    truth: Boxes
    """All of the seed's labels, moved and clipped."""
    found: Boxes
    scores: np.ndarray
    margins: np.ndarray
    """For each label: below zero where it is lost, and infinite where it cannot be a test."""

    @property
    def lost(self) -> np.ndarray:
        return np.asarray(self.margins < 0)


@dataclass
class Search:
    seed: Seed
    detect: Callable[[Image.Image], Boxes]
    threshold: float
    spans: Mapping[str, Span]
    generator: np.random.Generator
    evaluations: int = 0

    def __post_init__(self) -> None:
        self._dice = self.generator.random(DICE)
        self.picture = self.seed.changed({}, self._dice)[0]
        self.found = self.detect(self.picture)
        self.before = best_scores(self.seed.truth, self.found, _FOUND_IOU)
        self.targets = (self.before >= self.threshold) & (self.seed.truth.kind == OBJECT)

    def _tried(self, amounts: Amounts) -> Attempt:
        self.evaluations += 1
        picture, moved = self.seed.changed(amounts, self._dice)
        truth, found = moved.clipped(picture.size), self.detect(picture)
        scores, was_inside = (
            best_scores(truth, found, _LOST_IOU),
            self.seed.truth.clipped(picture.size).area / self.seed.truth.area,
        )
        is_fair = self.targets & (truth.area >= _LEAST_INSIDE * was_inside * moved.area)
        bar = np.minimum(self.threshold, np.maximum(self.before - _LEAST_FALL, self.before / 2))
        return Attempt(amounts, picture, truth, found, scores, np.where(is_fair, scores - bar, np.inf))

    def _drawn(self, name: str) -> tuple[float, ...]:
        change = self.seed.medium.changes[name]
        signs = self.generator.choice([-1, 1], change.axes) if change.signed else 1
        return tuple((self.generator.uniform(*self.spans[name], change.axes) * signs).tolist())

    def _milder(self, attempt: Attempt) -> Attempt:
        for name, amount in dict(attempt.amounts).items():
            neutral, (low, high) = self.seed.medium.changes[name].neutral, self.spans[name]
            for share in _MILDER:
                less = tuple(neutral + share * (value - neutral) for value in amount)
                amounts = {
                    key: less if key == name else own for key, own in attempt.amounts.items() if share or key != name
                }
                is_allowed = not share or all(low <= abs(value) <= high for value in less)
                if amounts and is_allowed and (milder := self._tried(amounts)).lost.any():
                    attempt = milder
                    break
        return attempt

    def run(self, steps: int) -> Attempt | None:
        """Each step draws one change afresh, and keeps it if that brings some object nearer to being lost."""
        kept, margin = dict[str, tuple[float, ...]](), np.inf
        for _ in range(steps * bool(self.targets.any())):
            name = str(self.generator.choice(list(self.spans)))
            others = [key for key in kept if key != name][1 - _MOST_CHANGES :]
            attempt = self._tried({**{key: kept[key] for key in others}, name: self._drawn(name)})
            if attempt.lost.any():
                return self._milder(attempt)
            if attempt.margins.min() < margin:
                kept, margin = dict(attempt.amounts), attempt.margins.min()
        return None
