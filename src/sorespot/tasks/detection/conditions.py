"""A detector's boxes under blur, darkness, noise and compression, at five strengths."""

from dataclasses import replace

import numpy as np

from sorespot.core import notices
from sorespot.core.medium.conditions import Condition
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.changes import Seed
from sorespot.tasks.detection.detections import Detections
from sorespot.tasks.whole_photos.changes import as_picture, conditions_for

_PHOTOS = 100  # at an effort of 1
_PHOTOS_IF_LARGE = 20


def boxes_under_conditions(
    seen: Detections, among: np.ndarray, effort: float
) -> tuple[np.ndarray, list[tuple[Condition, list[Boxes]]]]:
    """A sample of those rows; and for each condition, the boxes on it at each strength."""
    detector = seen.detector.runnable("--conditions")
    photos = seen.photos
    runner = seen.runner
    size = max(2, round(effort * (_PHOTOS_IF_LARGE if detector.is_large else _PHOTOS)))
    rows = runner.sample(photos, size, "conditions", among)
    conditions = conditions_for(detector.card)
    found: list[list[list[Boxes]]] = [[[] for _ in condition.strengths] for condition in conditions]
    for row in notices.track(rows.tolist(), "conditions"):
        if not (seed := Seed.of(detector, photos, row, photos.labelled_boxes)):
            continue
        keys = photos.keys(np.array([row]), runner.seed)
        for condition, by_strength in zip(conditions, found):
            changed = [as_picture(condition.applied(seed.medium, seed.x, keys, one)) for one in condition.strengths]
            for parts, boxes in zip(by_strength, detector.detect_all(changed)):
                if boxes is not None:
                    parts.append(replace(boxes, photo=boxes.photo + row).moved(photos.sizes[row] / seed.size))
    return rows, [
        (condition, [seen.numbering.applied(Boxes.joined(parts)) for parts in by_strength])
        for condition, by_strength in zip(conditions, found)
    ]
