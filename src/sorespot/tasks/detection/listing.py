"""Every box and object of an evaluation as one table, for boxes.csv, the report's pictures and the viewer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from sorespot.core.data.tables import csv_bytes
from sorespot.core.runs.report import Tile
from sorespot.core.runs.report.gallery import Gallery
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.detections import Detections
from sorespot.tasks.detection.measures.errors import CORRECT, MISSED, OUTCOMES, Outcomes
from sorespot.tasks.detection.pictures import Marks

_BELOW = "below the threshold"


@dataclass(frozen=True)
class BoxTable:
    """The objects, and then the found boxes that are `listed`. An object that was found has no outcome of its own."""

    marks: Marks
    listed: np.ndarray
    outcome: np.ndarray
    label: np.ndarray
    predicted: np.ndarray
    of_object: np.ndarray
    """The row that tells each object's fate: its own, or that of its box."""

    @classmethod
    def of(cls, seen: Detections, outcomes: Outcomes, threshold: float, further: np.ndarray) -> "BoxTable":
        """`further` are found boxes that are listed even below the threshold."""
        matched = outcomes.matched
        names = np.array([*seen.names, ""], object)
        objects = matched.objects
        is_missed = matched.found_at < threshold
        shown = matched.shown(threshold)
        listed = np.union1d(np.flatnonzero(shown), further)
        kind = outcomes.kind[listed]
        about = outcomes.about[listed]
        counts = shown[listed]
        tones = [
            np.where(is_missed, pictures.MISSED, pictures.LABEL),
            np.where(counts & (kind != CORRECT), pictures.FALSE, pictures.ANSWER),
        ]
        marks = Marks(seen.photos, seen.names, Boxes.joined([objects, matched.found[listed]]), np.concatenate(tones))
        words = np.array([*OUTCOMES, _BELOW, ""], object)
        of_object = np.arange(len(objects))
        hits = np.flatnonzero(counts & (kind == CORRECT))
        of_object[about[hits]] = len(objects) + hits
        return cls(
            marks,
            listed,
            words[np.concatenate([np.where(is_missed, MISSED, -1), np.where(counts, kind, -2)])],
            names[np.concatenate([objects.label, np.append(objects.label, -1)[about]])],
            names[np.concatenate([np.full(len(objects), -1), matched.found.label[listed]])],
            of_object,
        )

    def of_found(self, places: np.ndarray) -> np.ndarray:
        return np.asarray(len(self.of_object) + np.searchsorted(self.listed, places))

    def having(self, outcome: str) -> np.ndarray:
        """The surest boxes first, and the largest objects."""
        rows = np.flatnonzero(self.outcome == outcome)
        boxes = self.marks.boxes
        return rows[np.lexsort((-boxes.area[rows], -boxes.score[rows]))]

    def tiles(self, rows: np.ndarray, notes: Mapping[int, str] | None = None) -> Iterator[Tile]:
        def caption(row: int) -> str:
            labelled = f", labelled {self.label[row]}" * (
                self.predicted[row] != "" and self.label[row] not in ("", self.predicted[row])
            )
            return f"{(notes or {}).get(row, '')}{self.marks.caption(row)}{labelled}"

        return self.marks.tiles(rows, caption)

    def csv(self) -> bytes:
        boxes = self.marks.boxes
        ids = self.marks.photos.ids
        rows = np.flatnonzero(~np.isin(self.outcome, ["", _BELOW]))
        rows = rows[np.argsort(boxes.photo[rows], kind="stable")]
        columns = (boxes.photo, self.outcome, self.label, self.predicted, boxes.score, boxes.xywh.round(2))
        lines = (
            [ids[photo], outcome, label, predicted, score if predicted else "", *box]
            for photo, outcome, label, predicted, score, box in zip(*(column[rows].tolist() for column in columns))
        )
        return csv_bytes(["id", "outcome", "label", "predicted", "score", "x", "y", "width", "height"], lines)

    def gallery(self, sets: Mapping[str, np.ndarray]) -> Gallery:
        """The `sets` are of its rows. False boxes come first, the surest at the top."""
        boxes = self.marks.boxes
        rows = np.flatnonzero(self.outcome != "")
        stage = np.select([self.marks.tones == pictures.FALSE, self.marks.tones == pictures.MISSED], [0, 1], 2)
        rows = rows[np.lexsort((-boxes.area[rows], -boxes.score[rows], stage[rows]))]
        whole = np.maximum(self.marks.photos.sizes.prod(1), 1)[boxes.photo]
        columns = {"outcome": self.outcome, "label": self.label, "predicted": self.predicted}
        columns |= {
            "score": np.where(self.predicted == "", np.nan, boxes.score),
            "side, in %": 100 * np.sqrt(boxes.area / whole),
        }
        named = {"labelled objects": self.of_object, **sets}
        return Gallery(
            self.marks.photos,
            boxes.photo[rows],
            {name: values[rows] for name, values in columns.items()},
            {name: np.isin(rows, members) for name, members in named.items()},
            overlay=self.marks.overlay("boxes", rows),
        )
