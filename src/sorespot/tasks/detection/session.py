"""What a detector's commands do first: load it, open the photos, and run it over them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.errors import first_few
from sorespot.core.runs.base_session import BaseSession, Tested
from sorespot.core.runs.options import Common
from sorespot.core.runs.session import check_out, recipe_of, working
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos, open_photos
from sorespot.tasks.detection.measures.matching import USUAL_THRESHOLD, Matched
from sorespot.tasks.detection.models.detector import Detector
from sorespot.tasks.detection.models.loading import load_detector
from sorespot.tasks.detection.models.recorded import RecordedDetector
from sorespot.tasks.detection.numbering import Numbering


@dataclass(frozen=True)
class Detections:
    """One detector's boxes on some photos, in the data's classes."""

    detector: Detector
    photos: Photos
    numbering: Numbering
    found: Boxes

    @classmethod
    def of(
        cls, detector: Detector, photos: Photos, rows: np.ndarray | None = None, names: Sequence[str] | None = None
    ) -> "Detections":
        """`names` are the classes, where two detectors must share them."""
        raw = detector.boxes_on(photos, np.arange(len(photos)) if rows is None else rows)
        numbering = Numbering.of(detector, raw, photos, names)
        numbering.tell(detector, raw, photos)
        return cls(detector, photos, numbering, numbering.applied(raw))

    @property
    def names(self) -> Sequence[str]:
        return self.numbering.names

    def matched(self) -> Matched:
        return Matched.of(self.photos.labels, self.found, len(self.names))


def threshold_for(detector: Detector, matched: Matched | None) -> tuple[float, str]:
    """And where it comes from."""
    if detector.card.threshold:
        return detector.card.threshold, "the card's"
    if best := matched and matched.sweep().best_threshold:
        return best, "that of the best F1 on this data"
    return USUAL_THRESHOLD, "a usual one"


class DetectorSession(BaseSession):
    def __init__(self, command: str, model: Any, common: Common, noticed: notices.Notices) -> None:
        super().__init__(command, model, common, noticed)
        if common.get("precision") not in (None, "fp32"):
            notices.skip("--precision", "a detector runs in its own precision")
        self.detector = model if isinstance(model, Detector) else load_detector(recipe_of(model, common))

    def photos(self, data: Any, role: str) -> Photos:
        photos = open_photos(data, role)
        self._sources[role] = photos.source
        return photos

    def tested(self) -> Tested:
        detector = self.detector
        if isinstance(detector, RecordedDetector):
            detector.tell_unused()
            for source in self._sources.values():  # the boxes of such a photo were judged all the same
                if unseen := [source.ids[row] for row in source.skipped]:
                    named = f"{len(unseen):,} cannot be read ({first_few(unseen, 2)})"
                    notices.skip("pictures", f"{named}, so their light and their repeats are unknown")
                    source.skipped = {}
        return Tested(detector.name, detector.path, detector.fingerprint, detector.device, 1, {"task": "detection"})


@contextmanager
def detector_session(command: str, model: Any, common: Common) -> Iterator[DetectorSession]:
    with working(common) as noticed:
        check_out(common)
        yield DetectorSession(command, model, common, noticed)
