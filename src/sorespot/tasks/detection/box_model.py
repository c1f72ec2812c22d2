"""The chance that a found box is right, from its score and from the boxes around it. It needs no labels to apply."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from sorespot.core.neural.logistic import logistic_near
from sorespot.tasks.detection.boxes import Boxes, pairs_in_parts, ranks_within

_LEADING = 20  # of a photo's boxes that are judged whatever their score
_SIGNAL_PULL = 2.0
_CLASS_PULL = 4.0
_MOST_FITTED = 40_000
_MOST_CLASS_EFFECTS = 100


def considered(found: Boxes, threshold: float) -> np.ndarray:
    return np.asarray((found.score >= threshold) | (ranks_within(found.photo) < _LEADING))


def _around(boxes: Boxes, found: Boxes, places: np.ndarray) -> np.ndarray:
    """(boxes, 6): how the surer and the less sure boxes of its class, and those of other classes, overlap each."""
    signals = np.zeros((6, len(boxes)))
    for one, other, iou in pairs_in_parts(boxes, found, 0.05):
        is_alike = boxes.label[one] == found.label[other]
        is_surer = other < places[one]
        score = found.score[other]
        shared = iou * (boxes.area[one] + found.area[other]) / (1 + iou)
        inside = shared / np.maximum(boxes.area[one], 1e-9)
        around = shared / np.maximum(found.area[other], 1e-9)
        is_backing = is_alike & (other > places[one])
        values = (iou * is_alike * is_surer, inside * is_alike * is_surer, iou * ~is_alike * is_surer)
        values += (iou**2 * score * ~is_alike, iou * score * is_backing, around * (1 - iou) * score * is_alike)  # type: ignore[assignment]
        for signal, value in zip(signals, values):
            np.maximum.at(signal, one, value)
    return signals.T


def box_signals(found: Boxes, chosen: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(chosen boxes, signals). The first is the score's own log-odds."""
    boxes = found[chosen]
    sides = np.maximum(sizes[found.photo[chosen]], 1)
    groups = np.unique(found.photo * (found.label.max(initial=0) + 1) + found.label, return_inverse=True)[1]
    best = np.zeros(len(found))
    score = boxes.score
    np.maximum.at(best, groups, found.score)
    of_its_class = np.bincount(groups, found.score**2, len(found))[groups[chosen]] - score**2
    of_its_photo = np.bincount(found.photo, found.score**2, len(sizes))[boxes.photo] - score**2
    size = np.log(np.clip(boxes.area / sides.prod(1), 1e-5, 1)) / 2
    columns = [logit(score.clip(1e-4, 1 - 1e-4)), score, size, size**2, size * score, best[groups[chosen]]]
    columns += [np.log1p(of_its_class), np.log1p(of_its_photo), np.log1p(ranks_within(groups)[chosen])]
    is_near = (ranks_within(found.photo) < 2 * _LEADING) | chosen
    return np.column_stack([*columns, _around(boxes, found[is_near], np.flatnonzero(chosen[is_near]))])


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
        spread = np.sqrt(np.square(signals - centre).sum(0) / max(1, len(signals))) + 1e-2
        classes = np.argsort(-np.bincount(labels), kind="stable")[:_MOST_CLASS_EFFECTS]
        start = cls(centre, spread, np.zeros(1 + len(centre) + len(classes)), classes)
        weights = logistic_near(start.weights, start._design(signals, labels), is_right, _SIGNAL_PULL, signals[:, 0])
        return cls(centre, spread, weights, classes)

    def _design(self, signals: np.ndarray, labels: np.ndarray) -> np.ndarray:
        effects = (labels[:, None] == self.classes) * (_SIGNAL_PULL / _CLASS_PULL) ** 0.5
        return np.column_stack([np.full(len(labels), 3.0), (signals - self.centre) / self.spread, effects])

    def chance(self, signals: np.ndarray, labels: np.ndarray) -> np.ndarray:
        parts = (slice(start, start + _MOST_FITTED) for start in range(0, len(labels), _MOST_FITTED))
        shifts = np.concatenate([[], *(self._design(signals[part], labels[part]) @ self.weights for part in parts)])
        return np.asarray(expit(signals[:, 0] + shifts))
