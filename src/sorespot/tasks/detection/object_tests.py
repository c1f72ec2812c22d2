"""For `replay`, each object of a suite is a test, which passes if the detector finds it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sorespot.core import store
from sorespot.core.data.classes import Classes
from sorespot.core.data.sampling import ranks_within
from sorespot.core.runs.report import Tile
from sorespot.core.runs.report.gallery import Gallery
from sorespot.features.replay.report import Outcome, Outcomes
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import OBJECT, Boxes
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.detections import Detections, DetectorRunner
from sorespot.tasks.detection.doubts import Doubts

_MEANINGS = ("a label", "the model's box", "", "a missed object")


def _outcomes(seen: Detections, objects: Boxes, is_found: np.ndarray) -> Iterator[Outcome]:
    """A test's `row` is its place among the objects."""
    photos = seen.photos
    is_test = (
        np.ones(len(objects), bool) if photos.tests is None else photos.tests[photos.labelled_boxes.kind == OBJECT]
    )
    digests = {row: photos.digest(row) for row in set(objects.photo.tolist())}
    numbers = ranks_within(objects.photo) + 1
    for at in np.flatnonzero(is_test).tolist():
        row = int(objects.photo[at])
        name = seen.names[objects.label[at]]
        digest = "h" + store.fingerprint(digests[row], name, objects.xywh[at].round().tolist())[:11]
        passed = bool(is_found[at])
        yield Outcome(at, f"{photos.ids[row]} #{numbers[at]}", digest, name, name if passed else "", passed)


@dataclass(frozen=True, kw_only=True)
class ObjectOutcomes(Outcomes):
    marks: pictures.Marks
    threshold: float

    @classmethod
    def of(cls, runner: DetectorRunner, source: Photos) -> Self:
        seen = Detections.of(runner, source)
        matched = seen.matched()
        threshold = seen.settled_threshold(matched)
        objects = matched.objects
        is_found = matched.found_at >= threshold
        tests = []
        unread = []
        for test in _outcomes(seen, objects, is_found):
            row = int(objects.photo[test.row])
            if seen.answered[row]:
                tests.append(test)
            else:
                unread.append((test.id, source.skipped[row]))
        shown = matched.found[matched.shown(threshold)]
        tones = np.append(np.where(is_found, pictures.LABEL, pictures.MISSED), np.full(len(shown), pictures.ANSWER))
        marks = pictures.Marks(source, seen.names, Boxes.joined([objects, shown]), tones, _MEANINGS)
        answered = np.flatnonzero(seen.answered)
        misfit = Doubts.of(seen, answered, matched.on_photos(answered)).misfit if source.tests is None else None
        return cls(source, Classes(seen.names), tests, unread, misfit, marks=marks, threshold=threshold)

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"threshold": self.threshold}

    def tiles(self) -> Iterator[Tile]:
        places = np.array([test.row for test in self.gated], int)
        return self.marks.tiles(places, lambda at: f"{self.marks.caption(at)} → missed")

    def gallery(self) -> Gallery:
        plain = super().gallery()
        sets = {name: np.isin(plain.rows, members) for name, members in plain.sets.items()}
        overlay = self.marks.overlay("objects", plain.rows)
        return replace(plain, rows=self.marks.boxes.photo[plain.rows], sets=sets, overlay=overlay)
