"""The copies of training inputs that an evaluation leaves out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import InputError, count
from sorespot.core.leaks import Leaks, find_leaks
from sorespot.core.runs.folder import Files
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Section, Tile
from sorespot.features.evaluate.findings import Part
from sorespot.features.evaluate.scorecard import Scorecard, percent

_TILES = 12


@dataclass(frozen=True)
class LeakFindings(Part):
    whole: Scorecard
    """With the leaks."""
    train: Source
    leaks: Leaks
    is_kept: np.ndarray
    """For each row of the scorecard."""

    @classmethod
    def of(cls, scorecard: Scorecard, train: Source) -> "LeakFindings":
        source = scorecard.source
        inputs = source.inputs_of(scorecard.rows)
        leaks = find_leaks(source.inputs, np.unique(inputs), train)
        is_kept = np.isin(inputs, leaks.rows).sum(1) == 0
        if not (is_kept & scorecard.answered).any():
            raise InputError(
                f"{source.name}: all of it is copied from {train.name}. Give data that the model never saw."
            )
        return cls(scorecard, train, leaks, is_kept)

    @property
    def _measure(self) -> str:
        return self.whole.MEASURES[0]

    @property
    def _with_leaks(self) -> float:
        return self.whole.measure(self._measure)

    def summary(self) -> dict[str, Any]:
        return {"leaks": len(self.leaks.rows), f"{self._measure}_with_leaks": self._with_leaks}

    def notes(self) -> list[str]:
        if self.is_kept.all():
            return [f"No copy of the {count(len(self.train), 'training input')} was found."]
        return [
            f"Left out of every figure: {count(len(self.leaks.rows), 'copy', 'copies')} of training inputs, in "
            f"leaks.csv. With them, {self.whole.title(self._measure)} would be {percent(self._with_leaks)}."
        ]

    def files(self) -> Files:
        pairs = zip(self.leaks.rows.tolist(), self.leaks.train_rows.tolist(), self.leaks.similarity.tolist())
        rows = ([self.whole.source.inputs.ids[row], self.train.ids[own], round(alike, 4)] for row, own, alike in pairs)
        yield "leaks.csv", csv_bytes(["id", "train_id", "similarity"], rows)

    def _tiles(self) -> Iterator[Tile]:
        source = self.whole.source.inputs
        leaks = self.leaks
        for at in np.argsort(leaks.similarity, kind="stable")[:_TILES]:
            (here,) = previews(source, [leaks.rows[at]])
            (there,) = previews(self.train, [leaks.train_rows[at]])
            detail = f"id {source.ids[leaks.rows[at]]}; in training, {self.train.ids[leaks.train_rows[at]]}"
            yield Tile([("here", here), ("in training", there)], f"{leaks.similarity[at]:.1%} alike", detail)

    def sections(self) -> list[Section]:
        text = f"{self.notes()[0]} The least alike are shown, so that you can judge the closest calls."
        section = Section("Copies of training inputs", text, "warning", tiles=self._tiles, links=[("leaks.csv",) * 2])
        return [] if self.is_kept.all() else [section]
