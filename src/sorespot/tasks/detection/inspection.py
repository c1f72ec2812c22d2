"""For `check` and `init`: whether a detector's card suits it, by trying others on labelled photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import InputError, first_few
from sorespot.core.model import Recipe
from sorespot.core.passes import ChunkRunner
from sorespot.core.preflight import Finding, Problem
from sorespot.core.runs.report import Section, Tile
from sorespot.features.check.inspection import CheckedData, Inspection
from sorespot.features.init.drafting import Drafted
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.chosen_classes import with_chosen_classes
from sorespot.tasks.detection.data import Photos, open_photos
from sorespot.tasks.detection.detections import Detections, DetectorRunner
from sorespot.tasks.detection.doubts import LEAST_MAP50, class_order_message
from sorespot.tasks.detection.measures.matching import USUAL_THRESHOLD, Matched
from sorespot.tasks.detection.measures.precision import map50_of
from sorespot.tasks.detection.models.detector import Detector
from sorespot.tasks.detection.models.loading import load_detector
from sorespot.tasks.detection.rivals import Rival, better_cards

_PHOTOS = 120
_PHOTOS_IF_LARGE = 40
_SECOND_LOOK = 4  # times as many photos, for a gain that the first leave open
_WORTH_TELLING = 0.01  # of AP
_SHOWN = 8


@dataclass(frozen=True)
class _Trial:
    """Of the card with every clear correction."""

    seen: Detections
    rows: np.ndarray
    rivals: list[Rival]
    matched: Matched | None

    @classmethod
    def of(cls, runner: DetectorRunner, photos: Photos) -> Self:
        if not photos.truth:
            rows = np.arange(min(_SHOWN, len(photos)))
            return cls(Detections.of(runner, photos, rows), rows, [], None)
        size = _PHOTOS_IF_LARGE if runner.subject.is_large else _PHOTOS
        with_objects = np.unique(photos.truth.photo)
        rows = runner.sample(photos, size, "check", with_objects)
        more_rows = runner.sample(photos, _SECOND_LOOK * size, "check", with_objects)
        detector, rivals = better_cards(runner, photos, rows, more_rows)
        for rival in rivals:
            if not rival.is_proven and rival.after - rival.before >= _WORTH_TELLING:
                notices.skip(rival.setting, f"{rival.message} These photos are too few to rule out chance")
        rivals = [rival for rival in rivals if rival.is_proven]
        seen = Detections.of(replace(runner, subject=detector), photos, rows)
        return cls(seen, rows, rivals, seen.matched().on_photos(rows))

    @property
    def map50(self) -> float | None:
        return map50_of(self.matched) if self.matched else None

    @property
    def corrections(self) -> list[Problem]:
        return [Problem(rival.kind, rival.message, dict(rival.keys)) for rival in self.rivals if rival.is_clear]

    def problems_left(self) -> list[Problem]:
        if not self.matched:
            return []
        if message := class_order_message(self.seen.found, self.matched.objects, self.seen.names):
            return [Problem("class_order", message)]
        if map50_of(self.matched) < LEAST_MAP50:
            cause = "its boxes hardly meet the labels under any card that was tried. Check its weights and its size."
            return [Problem("accuracy", cause)]
        return []

    def tiles(self) -> Iterator[Tile]:
        seen = self.seen
        threshold = seen.detector.threshold or (self.matched and self.matched.sweep().best_threshold) or USUAL_THRESHOLD
        found = seen.found[seen.found.score >= threshold]
        truth = seen.photos.truth or Boxes.joined([])
        tones = np.repeat([pictures.LABEL, pictures.ANSWER], [len(truth), len(found)])
        marks = pictures.Marks(seen.photos, seen.names, Boxes.joined([truth, found]), tones)
        for row in self.rows[:_SHOWN].tolist():
            names = [seen.names[label] for label in dict.fromkeys(found.on(row).label)]
            yield from marks.tile(row, first_few(names, 4) or "no box")


class BoxInspection(Inspection):
    measure = "mAP50"
    next = ("measure it", "evaluate")

    def __init__(self, runner: DetectorRunner) -> None:
        super().__init__(runner)
        self._trials: list[_Trial] = []

    def examined(self, source: Source, use_labels: bool) -> Finding:
        assert isinstance(source, Photos)
        trial = _Trial.of(self.runner, source if use_labels else source.without_labels())
        self._trials.append(trial)
        return Finding(trial.map50, len(trial.rows), trial.corrections + trial.problems_left())

    def scores(self, score: float | None, threshold: object) -> dict[str, object]:
        return {"map50": score}

    def summary(self) -> dict[str, Any]:
        return {"classes": self.runner.subject.names}

    def notes(self) -> list[str]:
        rivals = [rival for trial in self._trials for rival in trial.rivals]
        notes = [f"A small gain: {rival.message}" for rival in rivals if not rival.is_clear]
        if any(rival.is_clear for rival in rivals):
            notes.append("The figure and the pictures are with the corrections below.")
        return notes

    def sections(self, checked: Sequence[CheckedData]) -> list[Section]:
        legend = pictures.legend(pictures.MEANINGS[:2])
        return [
            Section(f"What it finds in the {data.role}", legend, tiles=trial.tiles)
            for data, trial in zip(checked, self._trials)
        ]


@dataclass
class BoxDraft(Drafted):
    model: Detector
    score: float | None
    notes: list[str]

    @classmethod
    def of(cls, recipe: Recipe, data: Any, seed: int, noticed: notices.Notices) -> Self:
        detector = load_detector(recipe)
        photos = None if data is None else with_chosen_classes(open_photos(data), detector)
        trial = None if photos is None else _Trial.of(ChunkRunner(detector, seed, cached=True), photos)
        if not trial or not trial.matched:
            notices.skip("the card", "no labelled boxes were given, so it was not tried against any")
            return cls(detector, None, [])
        for problem in trial.problems_left():
            raise InputError(f"{detector.name}: {problem.message} No card was written.")
        notes = [
            f"Corrected by trial on the data: {one.setting}."
            if one.is_clear
            else f"Left as it was, though {one.message}"
            for one in trial.rivals
        ]
        return cls(trial.seen.detector, trial.map50, notes)

    def card_bytes(self, folder: Path | None) -> bytes:
        return self.model.card.text(folder)
