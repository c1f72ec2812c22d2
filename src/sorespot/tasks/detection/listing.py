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
_NONE = -1  # the place of the empty text, which ends the names and the outcomes
_IS_BELOW = -2  # and of `_BELOW`, before it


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
        """The table at a threshold. `further` are found boxes that are listed even below the threshold."""
        matched = outcomes.matched
        names = np.array([*seen.names, ""], object)
        objects = matched.objects
        is_missed = matched.found_at < threshold
        shown = matched.shown(threshold)
        listed = np.union1d(np.flatnonzero(shown), further)
        kind = outcomes.kind[listed]
        about = outcomes.about[listed]
        is_shown = shown[listed]
        tones = [
            np.where(is_missed, pictures.MISSED, pictures.LABEL),
            np.where(is_shown & (kind != CORRECT), pictures.FALSE, pictures.ANSWER),
        ]
        marks = Marks(seen.photos, seen.names, Boxes.joined([objects, matched.found[listed]]), np.concatenate(tones))
        words = np.array([*OUTCOMES, _BELOW, ""], object)
        of_object = np.arange(len(objects))
        hits = np.flatnonzero(is_shown & (kind == CORRECT))
        of_object[about[hits]] = len(objects) + hits
        outcome = np.concatenate([np.where(is_missed, MISSED, _NONE), np.where(is_shown, kind, _IS_BELOW)])
        label = np.concatenate([objects.label, np.append(objects.label, _NONE)[about]])
        predicted = np.concatenate([np.full(len(objects), _NONE), matched.found.label[listed]])
        return cls(marks, listed, words[outcome], names[label], names[predicted], of_object)

    def of_found(self, places: np.ndarray) -> np.ndarray:
        """The rows of some found boxes."""
        return np.asarray(len(self.of_object) + np.searchsorted(self.listed, places))

    def having(self, outcome: str) -> np.ndarray:
        """The rows with that outcome: the surest boxes first, and the largest objects."""
        rows = np.flatnonzero(self.outcome == outcome)
        boxes = self.marks.boxes
        return rows[np.lexsort((-boxes.area[rows], -boxes.score[rows]))]

    def tiles(self, rows: np.ndarray, notes: Mapping[int, str] | None = None) -> Iterator[Tile]:
        def caption(row: int) -> str:
            words = (notes or {}).get(row, "") + self.marks.caption(row)
            is_other_class = self.predicted[row] != "" and self.label[row] not in ("", self.predicted[row])
            return f"{words}, labelled {self.label[row]}" if is_other_class else words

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
