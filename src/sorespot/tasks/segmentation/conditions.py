"""A segmenter's masks under blur, darkness, noise and compression, at five strengths."""

from dataclasses import replace

import numpy as np

from sorespot.core import notices
from sorespot.core.medium.conditions import Condition
from sorespot.tasks.segmentation.counts import against_truth
from sorespot.tasks.segmentation.segmented import Segmented, in_classes_of, stacked
from sorespot.tasks.whole_photos.changes import SeedPhoto, as_picture, conditions_for

_PICTURES = 30  # at an effort of 1
_PICTURES_IF_LARGE = 10


def masks_under_conditions(seen: Segmented, effort: float) -> tuple[Segmented, list[tuple[Condition, list[Segmented]]]]:
    """A sample of the pictures; and for each condition, the same at each strength."""
    segmenter = seen.runner.subject.runnable("--conditions")
    pictures = seen.pictures
    size = max(2, round(effort * (_PICTURES_IF_LARGE if segmenter.is_large else _PICTURES)))
    sample = seen[np.isin(seen.rows, seen.runner.sample(pictures, size, "conditions", seen.rows))]
    conditions = conditions_for(segmenter.card)
    found: list[list[list[dict[str, np.ndarray]]]] = [[[] for _ in one.strengths] for one in conditions]
    for row in notices.track(sample.rows.tolist(), "conditions"):
        seed = SeedPhoto.read(pictures, row, segmenter.side)
        truth = pictures.truth(row)
        assert seed and truth is not None  # as the row was answered
        keys = pictures.keys(np.array([row]), seen.runner.seed)
        for condition, by_strength in zip(conditions, found):
            for strength, each in zip(condition.strengths, by_strength):
                changed = as_picture(condition.applied(seed.medium, seed.x, keys, strength))
                answer = in_classes_of(pictures, segmenter, segmenter.segment(changed, truth.shape[::-1]))
                each.append(against_truth(truth, answer, len(seen.names)))
    return sample, [
        (condition, [replace(sample, records=sample.records | stacked(each)) for each in by_strength])
        for condition, by_strength in zip(conditions, found)
    ]
