"""A floor is the score below which a model gives no box. AP counts boxes of every score, so a floor cuts it short."""

from dataclasses import replace

import numpy as np

from sorespot.core import notices
from sorespot.tasks.detection.detections import Detections
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.measures.precision import map50_of
from sorespot.tasks.detection.models.detector import MOST_BOXES

_LEAST_FLOOR = 0.02
_NEAR = 1.25  # times the floor
_FEWEST_NEAR = 5
"""Scores just above a floor. Those of a model without one thin out before they end."""
_LOWER = 0.8  # times the floor, below which another model's boxes show that it has not the same
_FULL = 0.9  # of the cap on a photo's boxes, as some of them have no area
_LEAST_COST = 0.001
_CURE = "To count them, export it with conf=0.001, or lower torchvision's score_thresh or box_score_thresh"


def _is_capped(seen: Detections) -> bool:
    """Whether most photos are full of boxes, so that it is their number that ends them."""
    counts = np.unique(np.append(seen.found.photo, seen.unlisted.photo), return_counts=True)[1]
    return bool(np.median(counts) >= _FULL * MOST_BOXES)


def floor_of(seen: Detections, matched: Matched) -> float | None:
    """Its lowest score, if its boxes stop there abruptly while objects are still to be found."""
    scores = np.unique(matched.found.score)
    if len(scores) < _FEWEST_NEAR or np.isfinite(matched.found_at).all() or _is_capped(seen):
        return None
    is_abrupt = scores[_FEWEST_NEAR - 1] <= _NEAR * scores[0]
    return float(scores[0]) if is_abrupt and scores[0] >= _LEAST_FLOOR else None


def tell_floor(seen: Detections, matched: Matched) -> None:
    if floor := floor_of(seen, matched):
        name = seen.detector.name
        notices.skip(
            "boxes of low scores", f"{name} gives none below {floor:.2g}, and that floor cuts its AP short. {_CURE}"
        )


def above_the_old_floor(old: Detections, matched: Matched, new: Detections, threshold: float) -> Detections:
    """The new model's boxes, without those that the old one's floor denies it. They would earn AP for nothing.

    As many as the old one has are kept, and all from the threshold up, as the new one's scores may run lower.
    """
    floor = floor_of(old, matched)
    scores = np.sort(new.found.score)[::-1]
    if not floor or len(scores) <= len(old.found) or scores[-1] > _LOWER * floor:
        return new
    least = min(floor, threshold, scores[len(old.found) - 1])
    notices.skip(
        "NEW's boxes of low scores",
        f"OLD has a floor at {floor:.2g}, so NEW's boxes below {least:.2g} do not count for it. {_CURE}",
    )
    return replace(new, found=new.found[new.found.score >= least])


def _from_score(matched: Matched, least: float) -> Matched:
    """Surer boxes choose their objects first, so the others' going changes no match."""
    kept = matched.found.score >= least
    hits = matched.hits[:, kept]
    ignored = matched.ignored[:, kept]
    return replace(matched, found=matched.found[kept], hits=hits, ignored=ignored, partner=matched.partner[kept])


def cost_of_the_new_floor(old: Matched, seen: Detections, new: Matched) -> str | None:
    """A sentence on how much of the change in AP comes from a floor that only the new model has."""
    floor = floor_of(seen, new)
    if not floor or old.found.score.min(initial=1) > _LOWER * floor:
        return None
    cut = map50_of(_from_score(old, floor))
    if (cost := map50_of(old) - cut) < _LEAST_COST:
        return None
    return (
        f"NEW has a floor: it gives no box below a score of {floor:.2g}. That floor alone would cost OLD "
        f"{100 * cost:.1f} points of mAP50. With both cut there, the change is {100 * (map50_of(new) - cut):+.1f}."
    )
