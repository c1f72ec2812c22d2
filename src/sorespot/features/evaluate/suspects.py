"""Labels that are probably wrong: the belief about their inputs all but rules them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.data.tables import csv_bytes
from sorespot.core.encoders import Pretrained
from sorespot.core.errors import count
from sorespot.core.runs.labelling import Question, mending_files, previews
from sorespot.core.runs.report import Opens, Section, Tile
from sorespot.features.evaluate.row_scorecard import RowScorecard
from sorespot.features.select import LabelledRows, mislabelled

_MOST_DOUBTED = 2000  # errors that are looked at, the surest first
_MOST_OTHERS = 2000  # inputs that they are compared with
_FEWEST_INPUTS = 12
_LEAST_PROBABILITY = 1e-9
_TILES = 12
_MOST_TO_MEND = 500


def _examined(scorecard: RowScorecard) -> np.ndarray:
    """The places of the surest errors, and of a sample of all inputs."""
    matches = scorecard.matches
    places = np.flatnonzero(matches.answered & (matches.truth >= 0))
    errors = places[~matches.right[places]]
    surest = errors[np.argsort(-matches.confidence[errors], kind="stable")[:_MOST_DOUBTED]]
    if len(surest) < len(errors):
        notices.skip("suspected labels", f"only the {len(surest):,} surest of {len(errors):,} errors were looked at")
    return np.union1d(surest, np.random.default_rng(0).permutation(places)[:_MOST_OTHERS])


def _as_seen(scorecard: RowScorecard, places: np.ndarray) -> LabelledRows:
    """Those inputs with the model's probabilities, rebuilt from what the pass kept.

    It kept the likeliest classes and the label's loss. The other classes share what is left.
    """
    assert scorecard.embeddings is not None
    records = {name: torch.from_numpy(values[places]) for name, values in scorecard.records.items()}
    chances = records["chances"]
    y = scorecard.matches.truth[places]
    rest = (1 - chances.sum(1, keepdim=True)) / max(1, scorecard.classes - chances.shape[1])
    table = rest.repeat(1, scorecard.classes).scatter(1, records["likeliest"].long(), chances)
    own = (-records["loss"]).exp()
    table[torch.arange(len(y)), y] = own.where(own.isfinite(), table[torch.arange(len(y)), y])
    embedding = torch.from_numpy(scorecard.embeddings[places]).float()
    log_p = table.clamp_min(_LEAST_PROBABILITY).log()
    return LabelledRows(scorecard.rows[places], y, scorecard.clusters.numbers[places], log_p, embedding)


@dataclass(frozen=True)
class Suspects:
    scorecard: RowScorecard
    places: np.ndarray
    """In the scorecard, the likeliest first."""
    scores: np.ndarray
    """The chance that each one's label is wrong."""
    suggested: np.ndarray

    @classmethod
    def of(cls, scorecard: RowScorecard, encoders: Sequence[Pretrained] = ()) -> "Suspects":
        places = _examined(scorecard)
        if len(places) < _FEWEST_INPUTS or scorecard.correct[places].all():
            return cls(scorecard, places[:0], np.zeros(0), places[:0])
        doubts = mislabelled(scorecard.subject.head, scorecard.source, _as_seen(scorecard, places), encoders)
        order = np.argsort(-doubts.chance, kind="stable")
        order = order[doubts.are_suspect[order]]
        return cls(scorecard, places[order], doubts.chance[order], doubts.likeliest[order])

    def _label_and_suggestion(self, rank: int) -> tuple[str, str]:
        """A suspect's label, and the class that it seems to be of."""
        name = self.scorecard.subject.classes.name
        return name(self.scorecard.matches.truth[self.places[rank]]), name(self.suggested[rank])

    @property
    def _rows(self) -> list[int]:
        return list(self.scorecard.rows[self.places].tolist())

    def table(self) -> bytes:
        ids = self.scorecard.source.ids
        rows = (
            [rank + 1, ids[row], *self._label_and_suggestion(rank), float(self.scores[rank])]
            for rank, row in enumerate(self._rows)
        )
        return csv_bytes(["rank", "id", "label", "suggested", "score"], rows)

    def files(self) -> Iterator[tuple[str, bytes]]:
        yield "suspects.csv", self.table()
        source = self.scorecard.source
        questions = []
        for rank, row in enumerate(self._rows[:_MOST_TO_MEND]):
            label, answer = self._label_and_suggestion(rank)
            questions.append(Question(row, source.ids[row], source.digest(row), answer, label=label))
        if questions:
            yield from mending_files(source, self.scorecard.subject.classes, questions)

    def notes(self) -> list[str]:
        if not len(self.places):
            return []
        return [f"{count(len(self.places), 'label')} may be wrong: see suspects.csv."]

    def _tiles(self) -> Iterator[Tile]:
        source = self.scorecard.source
        rows = self._rows[:_TILES]
        for rank, view in enumerate(previews(source, rows)):
            yield Tile.of(
                source.ids[rows[rank]], view, "labelled {}, looks like {}".format(*self._label_and_suggestion(rank))
            )

    def sections(self) -> list[Section]:
        if not len(self.places):
            return []
        text = (
            f"For {count(len(self.places), 'input')}, the model and the labels of similar inputs all but rule the "
            "label out. Look at these before you blame the model. The figures still take these labels as right."
        )
        section = Section(
            "Suspected labels",
            text,
            tiles=self._tiles,
            links=[("suspects.csv", "suspects.csv"), ("How to mend them in Label Studio", "label-studio/README.txt")],
            shows=Opens(f"See all {len(self.places):,}", {"_set": "suspected labels"}),
        )
        return [section]
