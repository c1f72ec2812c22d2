"""Which found box takes which labelled object, by COCO's rules, for all photos at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorespot.core.data.sampling import ranks_within
from sorespot.core.stats.thresholds import shortest_between
from sorespot.tasks.detection.boxes import OBJECT, Boxes, Pairs, pairs_of

IOUS = np.linspace(0.5, 0.95, 10)
BACKGROUND_IOU = 0.1
USUAL_THRESHOLD = 0.25
"""Where no labels can give a better one."""
_BELOW_ALL = 0.9
_F1_ROUNDING = 0.001
_MOST_OF_A_CLASS = 100  # in one photo


def _greedy(pairs: Pairs, groups: np.ndarray, objects: int) -> np.ndarray:
    """(IoUs, boxes): the object that each takes, or -1. Boxes of different groups choose at the same time."""
    taken_by = np.full((len(IOUS), len(groups)), -1, np.int32)
    is_taken = np.zeros((len(IOUS), objects), bool)
    choosers, places = np.unique(pairs.one, return_inverse=True)
    turns = ranks_within(groups[choosers])[places]
    # By turn, then by box, and each box's objects from the best overlap down.
    order = np.lexsort((-pairs.other, -pairs.iou, pairs.one, turns))
    if not len(order):
        return taken_by
    for turn in np.split(order, np.flatnonzero(np.diff(turns[order])) + 1):
        one, other, iou = pairs.where(turn)
        is_open = (iou >= IOUS[:, None]) & ~is_taken[:, other]
        # For each box and IoU, its first pair that is open; or one past the last pair, where none is.
        starts = np.flatnonzero(np.diff(one, prepend=-1))
        first = np.minimum.reduceat(np.where(is_open, np.arange(len(one)), len(one)), starts, 1)
        level, chooser = np.nonzero(first < len(one))
        chosen = first[level, chooser]
        taken_by[level, one[chosen]] = other[chosen]
        is_taken[level, other[chosen]] = True
    return taken_by


def is_crowded(objects: Boxes, classes: int) -> bool:
    """Whether some photo has more objects of one class than COCO's cap on boxes would let a model find."""
    return bool(ranks_within(objects.photo * classes + objects.label).max(initial=0) >= _MOST_OF_A_CLASS)


@dataclass(frozen=True)
class Matched:
    objects: Boxes
    """Without the crowds."""
    found: Boxes
    classes: int
    hits: np.ndarray
    """(IoUs, found boxes)."""
    ignored: np.ndarray
    """The same: those that took no object, and lie on a crowd."""
    partner: np.ndarray
    """The object that each box takes at an IoU of 0.5, or -1."""

    @classmethod
    def of(cls, truth: Boxes, found: Boxes, classes: int) -> "Matched":
        """Both are `ordered`."""
        objects = truth[truth.kind == OBJECT]
        regions = truth[truth.kind != OBJECT]
        if not is_crowded(objects, classes):
            found = found[ranks_within(found.photo * classes + found.label) < _MOST_OF_A_CLASS]

        def alike(others: Boxes) -> Pairs:
            pairs = pairs_of(found, others, IOUS[0])
            return pairs.where(found.label[pairs.one] == others.label[pairs.other])

        taken = _greedy(alike(objects), found.photo * classes + found.label, len(objects))
        on_a_region = alike(regions).best(len(found))[1] >= IOUS[:, None]
        return cls(objects, found, classes, taken >= 0, on_a_region & (taken < 0), taken[0])

    def on_photos(self, rows: np.ndarray) -> "Matched":
        objects = np.isin(self.objects.photo, rows)
        found = np.isin(self.found.photo, rows)
        partner = np.append(objects.cumsum() - 1, -1)[self.partner[found]]
        hits = self.hits[:, found]
        ignored = self.ignored[:, found]
        return Matched(self.objects[objects], self.found[found], self.classes, hits, ignored, partner)

    def capped(self) -> "Matched":
        """With the 100 surest boxes of each photo, unless some photo has more objects."""
        if ranks_within(self.objects.photo).max(initial=0) >= _MOST_OF_A_CLASS:
            return self
        kept = ranks_within(self.found.photo) < _MOST_OF_A_CLASS
        hits = self.hits[:, kept]
        ignored = self.ignored[:, kept]
        return Matched(self.objects, self.found[kept], self.classes, hits, ignored, self.partner[kept])

    @cached_property
    def found_at(self) -> np.ndarray:
        """For each object, the score of the box that takes it. Minus infinity where none does."""
        scores = np.full(len(self.objects), -np.inf)
        is_hit = self.hits[0]
        scores[self.partner[is_hit]] = self.found.score[is_hit]
        return scores

    def shown(self, threshold: float) -> np.ndarray:
        """The found boxes that count at that threshold."""
        return np.asarray((self.found.score >= threshold) & ~self.ignored[0])

    def errors(self, threshold: float, photos: int) -> np.ndarray:
        """For each photo: its false boxes, and the objects that were not found."""
        wrong = self.found.photo[self.shown(threshold) & ~self.hits[0]], self.objects.photo[self.found_at < threshold]
        return np.bincount(np.concatenate(wrong), minlength=photos)

    def sweep(self, label: int | None = None) -> "Sweep":
        counted = ~self.ignored[0]
        objects = len(self.objects)
        if label is not None:
            counted = counted & (self.found.label == label)
            objects = int((self.objects.label == label).sum())
        order = np.argsort(-self.found.score[counted], kind="stable")
        scores = self.found.score[counted][order]
        hits = self.hits[0][counted][order].cumsum()
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))
        return Sweep(scores[ends], hits[ends] / (ends + 1), hits[ends] / max(1, objects))


@dataclass(frozen=True)
class Sweep:
    """What each threshold gives, from the highest down."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @cached_property
    def f1(self) -> np.ndarray:
        return np.asarray(2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12))

    def threshold_at(self, place: int) -> float:
        """For the last place it lies just below, as a file that was cut there says nothing of lower scores."""
        score = float(self.scores[place])
        return shortest_between(
            float(self.scores[place + 1]) if place + 1 < len(self.scores) else _BELOW_ALL * score, score
        )

    @property
    def best_threshold(self) -> float | None:
        """In three digits, unless more of them matter."""
        if not self.f1.any():
            return None
        exact = self.threshold_at(int(self.f1.argmax()))
        kept = np.searchsorted(-self.scores, -(short := float(f"{exact:.3g}")), "right")
        return short if kept and self.f1[kept - 1] > self.f1.max() - _F1_ROUNDING else exact
