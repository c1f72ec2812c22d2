"""`check`: whether a detector's card suits it, by trying others on labelled photos."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.errors import count, first_few
from sorespot.core.runs.options import Common
from sorespot.core.runs.report import Report, Section, Tile
from sorespot.features.check import Check
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data import Photos
from sorespot.tasks.detection.doubts import Rival, better_cards, class_order_message
from sorespot.tasks.detection.measures.matching import Matched
from sorespot.tasks.detection.measures.precision import map50_of
from sorespot.tasks.detection.models.detector import Detector
from sorespot.tasks.detection.session import Detections, detector_session, threshold_for

_PHOTOS, _PHOTOS_IF_LARGE, _SHOWN = 120, 40, 8
_LEAST_MAP50 = 0.02


@dataclass(frozen=True)
class Trial:
    """Of the card with every clear correction."""

    seen: Detections
    rows: np.ndarray
    rivals: list[Rival]
    matched: Matched | None

    @classmethod
    def of(cls, detector: Detector, photos: Photos, seed: int) -> "Trial":
        size = _PHOTOS_IF_LARGE if detector.is_large else _PHOTOS
        if not photos.truth:
            notices.skip("the card", "no labelled boxes were given, so it was not tried against any")
            return cls(Detections.of(detector, photos, rows := np.arange(min(_SHOWN, len(photos)))), rows, [], None)
        rows = np.sort(np.random.default_rng(seed).permutation(np.unique(photos.truth.photo))[:size])
        detector, rivals = better_cards(detector, photos, rows, seed)
        seen = Detections.of(detector, photos, rows)
        return cls(seen, rows, rivals, seen.matched().on_photos(rows))

    @property
    def map50(self) -> float | None:
        return map50_of(self.matched) if self.matched else None

    def problems_left(self) -> list[tuple[str, str]]:
        if not self.matched:
            return []
        if message := class_order_message(self.seen.found, self.matched.objects, self.seen.names):
            return [("class_order", message)]
        cause = "its boxes hardly meet the labels under any card that was tried. Check its weights and its size."
        return [("accuracy", cause)] * (map50_of(self.matched) < _LEAST_MAP50)

    def section(self) -> Section:
        seen = self.seen
        found, truth = (
            seen.found[seen.found.score >= threshold_for(seen.detector, self.matched)[0]],
            seen.photos.truth or Boxes.joined([]),
        )
        tones = np.repeat([pictures.LABEL, pictures.ANSWER], [len(truth), len(found)])
        marks = pictures.Marks(seen.photos, seen.names, Boxes.joined([truth, found]), tones)

        def tiles() -> list[Tile]:
            named = {
                row: [seen.names[label] for label in dict.fromkeys(found.on(row).label)]
                for row in self.rows[:_SHOWN].tolist()
            }
            return [tile for row, names in named.items() for tile in marks.tile(row, first_few(names, 4) or "no box")]

        corrected = "These are with the corrections. " * any(rival.is_clear for rival in self.rivals)
        return Section("What it finds", corrected + pictures.legend(pictures.MEANINGS[:2]), tiles=tiles)


def check(model: Any, common: Common, data: Any = None, pool: Any = None, reference: Any = None) -> Check:
    with detector_session("check", model, common) as session:
        given = {"data": data, "reference": reference, "pool": pool}
        opened = {role: session.photos(value, role) for role, value in given.items() if value is not None}
        trial = Trial.of(session.detector, next(iter(opened.values())), session.seed) if opened else None
        problems = (
            [(rival.kind, rival.message) for rival in trial.rivals if rival.is_clear] + trial.problems_left()
            if trial
            else []
        )
        if not trial:
            notices.skip("the card", "no data was given, so it was not tried")
        if len(opened) > 1:
            first, second = (
                {one.source.digest(row) for row in one.readable.tolist()} for one in list(opened.values())[-2:]
            )
            if len(first & second) > 0.01 * min(len(first), len(second)):
                problems.append(
                    (
                        "overlap",
                        f"the reference and the pool share {count(len(first & second), 'photo')}. Keep each in one.",
                    )
                )
        messages, map50 = [message for _, message in problems], trial and trial.map50
        verdict = f"Found {count(len(problems), 'problem')}." if problems else "No problem was found."
        notes = [message[0].upper() + message[1:] for message in messages]
        if trial and map50 is not None:
            verdict += (
                f" mAP50 is {map50:.1%} on {count(len(trial.rows), 'photo')}"
                + ", once corrected" * any(r.is_clear for r in trial.rivals)
                + "."
            )
            notes += [f"A small gain: {rival.message}" for rival in trial.rivals if not rival.is_clear]
        step = session.next("measure it", "evaluate", data) if map50 is not None and data and not problems else None
        report = Report(verdict, "problem" if problems else "fine", notes, (), [trial.section()] if trial else [], step)
        summary = {"passed": not problems, "problems": [{"kind": kind, "message": text} for kind, text in problems]}
        summary |= {"map50": map50, "classes": session.detector.names}
        return session.finish(Check, report, summary, {}, problems=tuple(messages), layers=(), accuracy=None)
