"""The chance that a found box is right, from its score and from the boxes around it. It needs no labels to apply."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from sorespot.core.data.sampling import ranks_within
from sorespot.core.neural.logistic import logistic_near
from sorespot.tasks.detection.boxes import Boxes, pairs_in_parts

_LEADING = 20  # of a photo's boxes that are judged whatever their score
_NEIGHBOURS = 2 * _LEADING  # and those that count as their surroundings
_TOUCHING_IOU = 0.05
_SMALLEST_SHARE = 1e-5  # of a photo's area; with the next, it keeps logarithms finite
_SCORE_MARGIN = 1e-4
_LEAST_SPREAD = 1e-2  # so that a signal which hardly varies is not blown up
_SIGNAL_PENALTY = 2.0  # the precision of a signal's prior
_CLASS_PENALTY = 4.0  # and of a class's own effect, which fewer boxes show
_INTERCEPT_SCALE = 3.0  # a larger column is penalised less
_MOST_FITTED = 40_000  # boxes
_MOST_CLASS_EFFECTS = 100


def considered(found: Boxes, threshold: float) -> np.ndarray:
    """Which boxes are judged: those from the threshold up, and each photo's leading ones."""
    return np.asarray((found.score >= threshold) | (ranks_within(found.photo) < _LEADING))


def _around(boxes: Boxes, found: Boxes, places: np.ndarray) -> np.ndarray:
    """(boxes, 6): how the surer and the less sure boxes of its class, and those of other classes, overlap each."""
    signals = np.zeros((6, len(boxes)))
    for one, other, iou in pairs_in_parts(boxes, found, _TOUCHING_IOU):
        is_alike = boxes.label[one] == found.label[other]
        is_surer = other < places[one]
        score = found.score[other]
        shared = iou * (boxes.area[one] + found.area[other]) / (1 + iou)
        inside = shared / np.maximum(boxes.area[one], 1e-9)
        around = shared / np.maximum(found.area[other], 1e-9)
        is_backing = is_alike & (other > places[one])
        values = (
            np.where(is_alike & is_surer, iou, 0),  # it repeats a surer box
            np.where(is_alike & is_surer, inside, 0),  # or is a part of one
            np.where(~is_alike & is_surer, iou, 0),  # a surer box gives the place another class
            np.where(~is_alike, iou**2 * score, 0),  # any box does
            np.where(is_backing, iou * score, 0),  # a less sure box agrees with it
            np.where(is_alike, around * (1 - iou) * score, 0),  # it encloses a smaller box of its class
        )
        for signal, value in zip(signals, values):
            np.maximum.at(signal, one, value)
    return signals.T


def box_signals(found: Boxes, chosen: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """What tells whether each chosen box is right: (chosen boxes, signals). The first is the score's own log odds."""
    boxes = found[chosen]
    score = boxes.score
    photo_area = np.maximum(sizes[boxes.photo], 1).prod(1)
    log_side = np.log(np.clip(boxes.area / photo_area, _SMALLEST_SHARE, 1)) / 2

    # A group is the boxes of one class in one photo.
    groups = np.unique(found.photo * (found.label.max(initial=0) + 1) + found.label, return_inverse=True)[1]
    best_of_group = np.zeros(len(found))
    np.maximum.at(best_of_group, groups, found.score)
    others_of_group = np.bincount(groups, found.score**2, len(found))[groups[chosen]] - score**2
    others_of_photo = np.bincount(found.photo, found.score**2, len(sizes))[boxes.photo] - score**2

    is_neighbour = (ranks_within(found.photo) < _NEIGHBOURS) | chosen
    return np.column_stack(
        [
            logit(score.clip(_SCORE_MARGIN, 1 - _SCORE_MARGIN)),
            score,
            log_side,
            log_side**2,
            log_side * score,
            best_of_group[groups[chosen]],
            np.log1p(others_of_group),
            np.log1p(others_of_photo),
            np.log1p(ranks_within(groups)[chosen]),
            _around(boxes, found[is_neighbour], np.flatnonzero(chosen[is_neighbour])),
        ]
    )


@dataclass(frozen=True)
class BoxModel:
    """A logistic regression that starts from taking the score for the chance."""

    centre: np.ndarray
    spread: np.ndarray
    weights: np.ndarray
    classes: np.ndarray
    """Those with an effect of their own."""

    @classmethod
    def fitted(cls, signals: np.ndarray, labels: np.ndarray, is_right: np.ndarray) -> "BoxModel":
        kept = np.random.default_rng(0).permutation(len(labels))[:_MOST_FITTED]
        signals = signals[kept]
        labels = labels[kept]
        is_right = is_right[kept]
        centre = signals.sum(0) / max(1, len(signals))
        spread = np.sqrt(np.square(signals - centre).sum(0) / max(1, len(signals))) + _LEAST_SPREAD
        classes = np.argsort(-np.bincount(labels), kind="stable")[:_MOST_CLASS_EFFECTS]
        start = cls(centre, spread, np.zeros(1 + len(centre) + len(classes)), classes)
        weights = logistic_near(start.weights, start._design(signals, labels), is_right, _SIGNAL_PENALTY, signals[:, 0])
        return cls(centre, spread, weights, classes)

    def _design(self, signals: np.ndarray, labels: np.ndarray) -> np.ndarray:
        # The fit has one penalty for all columns, so each column's scale sets its own.
        effects = np.where(labels[:, None] == self.classes, (_SIGNAL_PENALTY / _CLASS_PENALTY) ** 0.5, 0)
        return np.column_stack([np.full(len(labels), _INTERCEPT_SCALE), (signals - self.centre) / self.spread, effects])

    def chance(self, signals: np.ndarray, labels: np.ndarray) -> np.ndarray:
        parts = (slice(start, start + _MOST_FITTED) for start in range(0, len(labels), _MOST_FITTED))
        shifts = np.concatenate([[], *(self._design(signals[part], labels[part]) @ self.weights for part in parts)])
        return np.asarray(expit(signals[:, 0] + shifts))
