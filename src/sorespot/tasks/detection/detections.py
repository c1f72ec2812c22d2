"""One detector's boxes on some photos, in the data's classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.passes import ChunkRunner
from sorespot.core.runs.suites import run_around
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.measures.matching import USUAL_THRESHOLD, Matched, is_crowded
from sorespot.tasks.detection.models.detector import Detector
from sorespot.tasks.detection.numbering import Numbering

DetectorRunner = ChunkRunner[Detector]


def threshold_of_suite(source: Source) -> float | None:
    """The one that its tests were made to fail at."""
    run = run_around(source.path, "generate")
    return run.summary.get("threshold") if run else None


@dataclass(frozen=True)
class Detections:
    runner: DetectorRunner
    photos: Photos
    numbering: Numbering
    found: Boxes
    unlisted: Boxes
    """Those of classes that the data does not have."""
    answered: np.ndarray
    """For every photo."""

    @classmethod
    def of(
        cls,
        runner: DetectorRunner,
        photos: Photos,
        rows: np.ndarray | None = None,
        names: Sequence[str] | None = None,
        numbering: Numbering | None = None,
    ) -> "Detections":
        """`names` are the classes, where two detectors must share them. A `numbering` is one that other data showed."""
        detector = runner.subject
        raw, answered = detector.found_on(runner, photos, np.arange(len(photos)) if rows is None else rows)
        if numbering is None:
            numbering = Numbering.of(detector, raw, photos, names)
            numbering.tell(detector, raw, photos)
        is_answered = np.isin(np.arange(len(photos)), answered)
        return cls(runner, photos, numbering, numbering.applied(raw), numbering.unlisted(raw), is_answered)

    @property
    def detector(self) -> Detector:
        return self.runner.subject

    @property
    def names(self) -> Sequence[str]:
        return self.numbering.names

    def matched(self) -> Matched:
        """On the photos that have labels."""
        photos = self.photos
        found = self.found if photos.is_labelled.all() else self.found[photos.is_labelled[self.found.photo]]
        matched = Matched.of(photos.labelled_boxes, found, len(self.names))
        if is_crowded(matched.objects, matched.classes):
            notices.warn("a photo has over 100 objects of one class, so COCO's cap of 100 boxes is not applied.")
        return matched

    def settled_threshold(self, matched: Matched | None) -> float:
        """The detector's. If it has none, it takes a suite's, or that of the best F1 on these matches."""
        detector = self.detector
        if not detector.threshold:
            if saved := threshold_of_suite(self.photos):
                detector.adopt_threshold(saved, "that of the suite")
            elif best := matched and matched.sweep().best_threshold:
                detector.adopt_threshold(best, "that of the best F1 on this data")
            else:
                detector.adopt_threshold(USUAL_THRESHOLD)
        assert detector.threshold
        return detector.threshold
