"""How far two detectors' boxes differ, which needs no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sorespot.core.data.label_arrays import OTHER, UNLABELLED
from sorespot.core.errors import count
from sorespot.core.matches import Matches
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.rates import Rate, rate_of
from sorespot.core.stats.resampling import Estimated
from sorespot.tasks.detection.boxes import Boxes, pairs_of
from sorespot.tasks.whole_photos.traits import worth_of_photos

SAME_IOU = 0.9
SAME_SCORE = 0.05
"""Within these, two boxes of one class are the same."""
_PARTNER_IOU = 0.5


@dataclass(frozen=True)
class Likeness:
    """For each model: its boxes above the threshold, and what the other model has in their place at any score."""

    boxes: Sequence[Boxes]
    iou: Sequence[np.ndarray]
    shift: Sequence[np.ndarray]
    """The new score less the old."""
    differs: Sequence[np.ndarray]
    thresholds: Sequence[float]

    @classmethod
    def of(cls, found: Sequence[Boxes], thresholds: Sequence[float]) -> "Likeness":
        sides = []
        for side, sign in ((0, 1), (1, -1)):
            other = found[1 - side]
            theirs = thresholds[1 - side]
            shown = found[side][found[side].score >= thresholds[side]]
            pairs = pairs_of(shown, other, _PARTNER_IOU)
            partner, iou = pairs.where(shown.label[pairs.one] == other.label[pairs.other]).best(len(shown))
            score = np.append(other.score, 0)[partner]
            # At one threshold, a score that only flickers about it is the same.
            is_dropped = score < theirs - (SAME_SCORE if theirs == thresholds[side] else 0)
            differs = (iou < SAME_IOU) | (np.abs(score - shown.score) > SAME_SCORE) | is_dropped
            sides.append((shown, iou, sign * (score - shown.score), differs))
        boxes, ious, shifts, differing = zip(*sides)
        return cls(boxes, ious, shifts, differing, thresholds)

    @property
    def photos(self) -> np.ndarray:
        """Those with a difference."""
        return np.unique(np.concatenate([boxes.photo[differs] for boxes, differs in zip(self.boxes, self.differs)]))

    def share(self, clusters: Clusters) -> Rate:
        """Of the boxes that differ. Two that are the same are one observation."""
        old, new = self.boxes
        changed, added = self.differs
        differs = np.append(changed, added[added])
        if not differs.any():
            distinct = round(worth_of_photos(clusters)[old.photo].sum())
            return rate_of(differs[:distinct], Clusters.independent(distinct))
        return rate_of(differs, clusters[np.append(old.photo, new.photo[added])])

    def bound(self, clusters: Clusters) -> Estimated:
        """Whichever model is right where they differ, no measure changes by much more than their share."""
        share, _, high = self.share(clusters)
        photos = f"{len(self.photos):,} of {count(len(clusters), 'photo')}"
        words = f"{np.nan_to_num(share):.1%} of the boxes differ (95%: up to {high:.1%}), in {photos}"
        return Estimated(None, -high, high, "the boxes", words=words)

    def matches(self, clusters: Clusters) -> tuple[Matches, Matches]:
        """Each of the old model's boxes is a decision without a label, which the new one makes alike or not."""
        boxes = self.boxes[0]
        old = Matches(boxes.photo, np.full(len(boxes), UNLABELLED), boxes.label, boxes.score, clusters[boxes.photo])
        return old, replace(old, answer=np.where(self.iou[0] > 0, boxes.label, OTHER))
