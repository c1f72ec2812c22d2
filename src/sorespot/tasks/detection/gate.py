"""Whether a new detector may replace an old one: by labels, or else by how far their boxes differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import bdtr

from sorespot.core.stats.clusters import FEWEST_CLUSTERS, Clusters
from sorespot.core.stats.paired import Verdict, verdict_of
from sorespot.core.stats.rates import Rate, holm, rate_of
from sorespot.tasks.detection.boxes import Boxes, pairs_of
from sorespot.tasks.detection.measures.precision import change_of, mean_over_classes, resampled
from sorespot.tasks.detection.measures.scorecard import DetectionScorecard

_LOST_SHARE = 0.5  # of the objects of a class that the old model found
_FEWEST_TO_WIPE_OUT = 3
SAME_IOU, SAME_SCORE = 0.9, 0.05
"""Within these, two boxes of one class are the same."""


def _drawn_f1(card: DetectionScorecard) -> np.ndarray:
    draws, matched = resampled(card.rows, card.clusters, card.seed), card.matched
    shown = matched.shown(card.threshold)
    parts = matched.objects.photo[matched.found_at >= card.threshold], matched.objects.photo, matched.found.photo[shown]
    hits, objects, boxes = (draws @ np.bincount(photos, minlength=draws.shape[1]) for photos in parts)
    return np.asarray(2 * hits / np.maximum(objects + boxes, 1))


@dataclass(frozen=True)
class DetectorGate:
    old: DetectionScorecard
    new: DetectionScorecard
    tolerance: float

    @cached_property
    def rates(self) -> dict[str, Rate]:
        """The changes that must each be shown to lie within the tolerance."""
        drawn = {
            name: [mean_over_classes(card.drawn(name)) for card in (self.old, self.new)] for name in ("map50", "map")
        }
        drawn["f1"] = [_drawn_f1(self.old), _drawn_f1(self.new)]  # AP misses false boxes of a class without objects
        return {
            name: change_of(new - old, self.clusters, len(self.old.matched.objects))
            for name, (old, new) in drawn.items()
        }

    @cached_property
    def clusters(self) -> int:
        return self.old.clusters[self.old.matched.objects.photo].count

    @cached_property
    def found(self) -> np.ndarray:
        """(2, objects): whether each model finds each, at its threshold."""
        return np.array([card.matched.found_at >= card.threshold for card in (self.old, self.new)])

    def _scenes(self, boxes: Boxes, values: np.ndarray) -> np.ndarray:
        """For each class: the clusters in which the `values` of its boxes sum to more than 0."""
        pairs, places = np.unique(
            boxes.label * len(self.old.rows) + self.old.clusters.dense[boxes.photo], return_inverse=True
        )
        return np.bincount(
            pairs[np.bincount(places, values, len(pairs)) > 0] // len(self.old.rows),
            minlength=len(self.old.class_names),
        )

    def _by_class(self, chosen: np.ndarray) -> np.ndarray:
        return np.bincount(self.old.matched.objects.label[chosen], minlength=len(self.old.class_names))

    @cached_property
    def lost(self) -> list[int]:
        """Classes that lose half of their found objects, or all their boxes, in more scenes than chance allows."""
        old, new, (before, after) = self.old.matched, self.new.matched, self.found
        worse, better = (self._scenes(old.objects, sign * (1.0 * before - after)) for sign in (1, -1))
        has_halved = self._by_class(after) <= _LOST_SHARE * self._by_class(before)
        had, has = (self._scenes(side.found, np.ones(len(side.found))) for side in (old, new))
        is_silent = (has == 0) & (self._by_class(np.isfinite(old.found_at)) > 0)
        chances = np.minimum(
            np.where(has_halved, bdtr(better, worse + better, 0.5), 1), np.where(is_silent, 0.5**had, 1)
        )
        tested = np.flatnonzero(self._by_class(np.isfinite(old.found_at)))
        return list(tested[holm(2 * chances[tested])].tolist())

    @cached_property
    def unproven(self) -> list[int]:
        """Classes that it no longer finds, on too few objects to rule chance out."""
        before, after = map(self._by_class, self.found)
        had, has = (np.bincount(card.matched.found.label, minlength=len(before)) for card in (self.old, self.new))
        is_gone = ((before >= _FEWEST_TO_WIPE_OUT) & (after == 0)) | (
            (before > 0) & (had >= _FEWEST_TO_WIPE_OUT) & (has == 0)
        )
        return [label for label in np.flatnonzero(is_gone).tolist() if label not in self.lost]

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        return {name: verdict_of(rate.low, rate.high, self.tolerance) for name, rate in self.rates.items()}

    @property
    def verdict(self) -> Verdict:
        if self.lost or "worse" in self.verdicts.values():
            return "worse"
        is_open = self.unproven or "undecided" in self.verdicts.values() or self.clusters < FEWEST_CLUSTERS
        return "undecided" if is_open else self.verdicts["map50"]


@dataclass(frozen=True)
class Likeness:
    """For each model: its boxes above the threshold, and what the other model has in their place at any score."""

    boxes: Sequence[Boxes]
    iou: Sequence[np.ndarray]
    shift: Sequence[np.ndarray]
    """The new score less the old."""
    differs: Sequence[np.ndarray]

    @classmethod
    def of(cls, found: Sequence[Boxes], thresholds: Sequence[float]) -> "Likeness":
        sides = []
        for side, sign in ((0, 1), (1, -1)):
            own, other, threshold, theirs = found[side], found[1 - side], thresholds[side], thresholds[1 - side]
            shown = own[own.score >= threshold]
            pairs = pairs_of(shown, other, 0.5)
            partner, iou = pairs.where(shown.label[pairs.one] == other.label[pairs.other]).best(len(shown))
            score = np.append(other.score, 0)[partner]
            is_dropped = score < theirs - SAME_SCORE * (theirs == threshold)
            sides.append(
                (
                    shown,
                    iou,
                    sign * (score - shown.score),
                    (iou < SAME_IOU) | (np.abs(score - shown.score) > SAME_SCORE) | is_dropped,
                )
            )
        return cls(*zip(*sides))

    @property
    def photos(self) -> np.ndarray:
        """Those with a difference."""
        return np.unique(np.concatenate([boxes.photo[differs] for boxes, differs in zip(self.boxes, self.differs)]))

    def share(self, clusters: Clusters) -> Rate:
        """Of the boxes that differ. Two that are the same are one observation."""
        (old, new), (changed, added) = self.boxes, self.differs
        differs, photos = np.append(changed, added[added]), np.append(old.photo, new.photo[added])
        return rate_of(differs, Clusters.independent(len(differs)) if not differs.any() else clusters[photos])

    @property
    def silent(self) -> list[int]:
        """Classes of which the new model has none of the old one's boxes."""
        labels, is_kept = self.boxes[0].label, self.iou[0] > 0
        return [label for label in np.unique(labels).tolist() if not is_kept[labels == label].any()]
