"""`replay`: each object of a suite is a test, which passes if the detector finds it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sorespot.core import store
from sorespot.core.data.classes import Classes
from sorespot.core.runs.folder import read_run
from sorespot.core.runs.junit import withdraw
from sorespot.core.runs.options import Common, PathLike, Saved, amount
from sorespot.core.runs.report import Tile
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.runs.result import Result, saved_folder
from sorespot.features.replay import Replay, replayed
from sorespot.features.replay.report import Baseline, Outcome, Outcomes
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import OBJECT, Boxes, ranks_within
from sorespot.tasks.detection.session import Detections, detector_session, threshold_for


@dataclass(frozen=True, kw_only=True)
class _ObjectOutcomes(Outcomes):
    """A test's `row` is its place among the `marks`."""

    marks: pictures.Marks

    @property
    def not_run(self) -> int:
        """The objects of a photo that cannot be read have failed already."""
        return len(self.gone)

    def tiles(self) -> Iterator[Tile]:
        return self.marks.tiles(
            np.array([test.row for test in self.gated], int), lambda at: f"{self.marks.caption(at)} → missed"
        )

    def gallery(self) -> Gallery:
        plain = super().gallery()
        sets = {name: np.isin(plain.rows, members) for name, members in plain.sets.items()}
        return replace(
            plain, rows=self.marks.boxes.photo[plain.rows], sets=sets, overlay=self.marks.overlay("objects", plain.rows)
        )


def replay(
    model: Any,
    data: Any,
    common: Common,
    baseline: Saved | None = None,
    max_failures: int | str | None = None,
    junit: PathLike | None = None,
) -> Replay:
    withdraw(junit)
    data = saved_folder(data) if isinstance(data, Result) else data
    before = None if baseline is None else Baseline(saved_folder(baseline))
    amount(max_failures or 0, 0, "--max-failures")
    with detector_session("replay", model, common) as session:
        photos, detector = session.photos(data, "data"), session.detector
        is_object, source = photos.labels.kind == OBJECT, photos.source
        seen = Detections.of(detector, photos)
        matched, suite = seen.matched(), Path(data).expanduser()
        suite = suite if suite.is_dir() else suite.parent
        # A threshold that was chosen afresh would move to wherever the tests pass.
        earlier = (
            before.summary
            if before
            else read_run(suite, "generate").summary
            if photos.tests is not None and (suite / "summary.json").exists()
            else {}
        )
        threshold = detector.card.threshold or earlier.get("threshold") or threshold_for(detector, matched)[0]
        objects, is_found = matched.objects, matched.found_at >= threshold
        places = np.arange(len(objects)) if photos.tests is None else np.flatnonzero(photos.tests[is_object])
        digests, numbers, tests = (
            {row: source.digest(row) for row in set(objects.photo.tolist())},
            ranks_within(objects.photo),
            [],
        )
        for at in places.tolist():
            row, name = int(objects.photo[at]), seen.names[objects.label[at]]
            digest = "h" + store.fingerprint(digests[row], name, objects.xywh[at].round().tolist())[:11]
            tests.append(
                Outcome(
                    at,
                    f"{source.ids[row]} #{numbers[at] + 1}",
                    digest,
                    name,
                    name if is_found[at] else "",
                    bool(is_found[at]),
                )
            )
        shown = matched.found[matched.shown(threshold)]
        tones = np.append(np.where(is_found, pictures.LABEL, pictures.MISSED), np.full(len(shown), pictures.ANSWER))
        marks = pictures.Marks(
            photos,
            seen.names,
            Boxes.joined([objects, shown]),
            tones,
            ("a label", "the model's box", "", "a missed object"),
        )
        outcomes = _ObjectOutcomes(
            source, Classes(seen.names), tests, before is not None, None, further={"threshold": threshold}, marks=marks
        )
        return replayed(session, outcomes, len(tests), before, data, max_failures, {"junit": junit})
