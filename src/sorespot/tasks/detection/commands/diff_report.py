"""The verdict, the page and the files of a comparison of two detectors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sorespot.core.data.tables import csv_bytes
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import Opens, Report, Section
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.stats.paired import PASSING, Verdict
from sorespot.features.diff.verdict import verdict_words
from sorespot.tasks.detection import pictures

_HEADER = ["id", "outcome", "label", "old_score", "new_score", "x", "y", "width", "height"]


@dataclass(frozen=True)
class Compared:
    verdict: Verdict
    reasons: Sequence[str]
    """The one that decides comes first."""
    summary: Mapping[str, Any]
    marks: pictures.Marks
    changed: Mapping[str, np.ndarray]
    """Places among the marks, by outcome."""
    scores: np.ndarray
    """(marks, 2): the old model's and the new one's. NaN where it has no box."""
    figures: Sequence[tuple[str | Opens, str]]
    sections: Sequence[Section] = ()
    asked: Sequence[int] = ()
    further_files: Callable[[], Files] = tuple

    def ids(self, outcome: str) -> tuple[str, ...]:
        rows = np.unique(self.marks.boxes.photo[self.changed.get(outcome, [])])
        return tuple(self.marks.photos.source.ids[row] for row in rows.tolist())

    def _caption(self, at: int) -> str:
        old, new = ("none" if np.isnan(score) else f"{score:.2f}" for score in self.scores[at])
        return f"{self.marks.names[self.marks.boxes.label[at]]}: {old} → {new}"

    def files(self) -> Iterator[tuple[str, bytes]]:
        boxes, ids, names = self.marks.boxes, self.marks.photos.source.ids, self.marks.names
        lines = (
            [
                ids[boxes.photo[at]],
                outcome,
                names[boxes.label[at]],
                *("" if np.isnan(s) else s for s in self.scores[at].tolist()),
                *boxes.xywh[at].round(2).tolist(),
            ]
            for outcome, places in self.changed.items()
            for at in places.tolist()
        )
        yield "changes.csv", csv_bytes(_HEADER, lines)
        yield from self.further_files()

    def _gallery(self) -> Gallery:
        places, boxes = np.concatenate(list(self.changed.values())), self.marks.boxes
        columns = {"outcome": np.repeat(list(self.changed), list(map(len, self.changed.values())))}
        columns |= {
            "label": np.array(self.marks.names)[boxes.label[places]],
            "old": self.scores[places, 0],
            "new": self.scores[places, 1],
        }
        return Gallery(
            self.marks.photos.source, boxes.photo[places], columns, overlay=self.marks.overlay("changes", places)
        )

    def report(self, tolerance: float, notes: Sequence[str]) -> Report:
        text = f"Below each: the old score → the new one. {pictures.legend(self.marks.meanings)}"
        sections = [
            Section(
                outcome.capitalize(),
                text,
                tiles=partial(self.marks.tiles, places, self._caption),
                shows=Opens(f"See all {len(places):,}", {"outcome": outcome}),
            )
            for outcome, places in self.changed.items()
            if len(places)
        ]
        further = [
            f"{words[0].upper() if words[0] != 'm' else 'm'}{words[1:].removesuffix('.')}."
            for words in self.reasons[1:]
        ]
        return Report(
            f"{verdict_words(self.verdict, tolerance)}: {self.reasons[0]}.",
            "fine" if self.verdict in PASSING else "problem" if self.verdict == "worse" else "warning",
            [*further, *notes],
            self.figures,
            [*sections, *self.sections],
            gallery=self._gallery if sections else None,
        )
